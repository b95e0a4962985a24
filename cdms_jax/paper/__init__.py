"""The analyses of arXiv:2404.10971, on the published scan or any other."""
