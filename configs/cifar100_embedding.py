"""An embedding of 32 from CIFAR-100's classes 0–89, for verifying classes that it never saw.

multiverse-jax train --config=cifar100_embedding
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

# One copy and a plain softmax, which did best on classes held out of 0–89: see docs/results.md.
SETTINGS = {
    "data.name": "cifar100",
    "data.target_classes": range(90, 100),
    "data.validation_fraction": 0.04,
    "augment.flip": "auto",
    "augment.shift": 4,
    "model.name": "small",
    "model.maps": 64,
    "model.embedding": 32,
    "train.epochs": 36,
    "train.learning_rate": 0.1,
    "train.muon_rate": 0.03,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 1e-3,
}

VARIANTS = {"small": {"augment.shift": 2, "model.maps": 16, "train.epochs": 10}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
