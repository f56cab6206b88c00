"""The recursive net of Eigen et al. on CIFAR-10, with one kernel for all layers.

python -m experiments.main --config=configs/cifar10_tied.py
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "cifar10",
    "data.standardize": "image",
    "data.whiten": True,
    "augment.flip": "auto",
    "augment.shift": 2,
    "model.maps": 64,
    "model.layers": 4,
    "model.tied": True,
    "model.stem_std": 0.02,
    "train.epochs": 30,
    "train.learning_rate": 0.1,
    "train.weight_decay": 5e-4,
}

# The rules of the paper's Table 1.
UNREGULARISED = {"augment.flip": False, "augment.shift": 0, "train.weight_decay": 0.0}

VARIANTS = {
    "unaugmented": UNREGULARISED | {"train.epochs": 10, "train.tied_power": 1.0},
    "paper": {
        **UNREGULARISED,
        "model.stem_std": 0.1,
        # The paper's 0.001 is for a loss summed over 128 examples, and ours is their mean.
        "train.learning_rate": 0.128,
        "train.schedule": "constant",
        "train.warmup_steps": 0,
        "train.clip_norm": 0.0,
    },
    "small": {"model.maps": 32, "train.epochs": 8, "augment.shift": 0},
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
