"""The recursive net of Eigen et al. on SVHN, with one kernel for all layers.

python -m experiments.main --config=configs/svhn_tied.py
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "svhn",
    "data.standardize": "image",
    "model.maps": 64,
    "model.layers": 4,
    "model.tied": True,
    "model.stem_std": 0.001,
    "train.epochs": 20,
    "train.weight_decay": 5e-4,
}

VARIANTS = {
    # The paper's rate of 0.001 on a loss summed over 128 examples is the default 0.128 on the mean.
    "paper": {
        "train.schedule": "constant",
        "train.warmup_steps": 0,
        "train.clip_norm": 0.0,
        "train.weight_decay": 0.0,
    },
    "small": {"model.maps": 32, "train.epochs": 6},
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
