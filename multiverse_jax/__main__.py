import sys

from multiverse_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
