"""All studies of Littwin and Wolf. Any flag of `multiverse-jax sweep` replaces the one given here.

python -m experiments.littwin_wolf
python -m experiments.littwin_wolf --scale=paper --config=cifar100_multiverse:paper
"""

import sys

from multiverse_jax.cli.main import main
from multiverse_jax.studies.catalogue import LITTWIN_WOLF

DEFAULTS = [
    f"--study={','.join(LITTWIN_WOLF)}",
    "--config=cifar100_multiverse:small",
    "--workdir=runs/littwin-wolf",
]

if __name__ == "__main__":
    sys.argv[1:1] = ["sweep", *DEFAULTS]
    sys.exit(main())
