import sys

from cdms_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
