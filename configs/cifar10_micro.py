"""A tied net for a microcontroller, on CIFAR-10. The zoo has its weights.

multiverse-jax train --config=cifar10_micro
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "cifar10",
    "data.validation_fraction": 0.04,
    "augment.flip": "auto",
    "augment.shift": 3,
    "model.name": "micro",
    "train.epochs": 90,
    "train.batch_size": 64,
    "train.learning_rate": 0.1,
    "train.muon_rate": 0.02,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 1.2e-4,
}

VARIANTS = {"small": {"data.validation_fraction": 0.1, "augment.shift": 2, "train.epochs": 2}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
