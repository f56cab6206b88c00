"""All studies of Eigen et al. Any flag of `multiverse-jax sweep` replaces the one given here.

python -m experiments.eigen
python -m experiments.eigen --scale=paper --config=cifar10_tied --workdir=runs/eigen-cifar10
"""

import sys

from multiverse_jax.cli.main import main
from multiverse_jax.studies.eigen import STUDIES

DEFAULTS = [f"--study={','.join(STUDIES)}", "--config=svhn_tied:small", "--workdir=runs/eigen"]

if __name__ == "__main__":
    sys.argv[1:1] = ["sweep", *DEFAULTS]
    sys.exit(main())
