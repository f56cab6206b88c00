"""One kernel reused at three resolutions, on CIFAR-10.

multiverse-jax train --config=cifar10_compact
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "cifar10",
    "data.validation_fraction": 0.04,
    "augment.flip": "auto",
    "augment.shift": 4,
    "model.name": "compact",
    "model.maps": 128,
    "train.epochs": 32,
    "train.learning_rate": 0.1,
    "train.muon_rate": 0.03,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
    "train.label_smoothing": 0.1,
}

VARIANTS = {
    "small": {
        "data.validation_fraction": 0.1,
        "augment.shift": 2,
        "model.maps": 40,
        "train.epochs": 3,
    }
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
