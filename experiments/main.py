"""`python -m experiments.main FLAGS` is `multiverse-jax train FLAGS`."""

import sys

from multiverse_jax.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
