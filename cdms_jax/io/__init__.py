"""Files in and out, one module a format. Nothing here imports JAX."""
