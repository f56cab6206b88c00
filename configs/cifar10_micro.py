"""A tied net for a microcontroller, on CIFAR-10. It learns from a teacher, which is trained first.

multiverse-jax train --config=cifar10_micro

Its int8 file is under 70,000 bytes. The recipe has not been trained in full, so its error is not
known, and its rates and length are untuned.
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "cifar10",
    "data.validation_fraction": 0.04,
    "augment.flip": True,
    "augment.shift": 2,
    "model.name": "micro",
    "model.maps": 120,
    "model.early_steps": 4,
    "model.steps": (4, 2),
    "distill.teacher_config": "cifar10_micro:teacher",
    "train.epochs": 150,
    "train.learning_rate": 0.1,
    "train.muon_rate": 0.02,
    "train.warmup_steps": 200,
    "train.clip_norm": 5.0,
    "train.weight_decay": 1e-4,
}

VARIANTS = {
    "teacher": {
        "augment.shift": 4,
        "model.name": "compact",
        "model.maps": 128,
        "model.steps": (2, 3, 2),
        "model.tied": False,
        "distill.teacher_config": "",
        "train.epochs": 40,
        "train.muon_rate": 0.03,
        "train.weight_decay": 5e-4,
    },
    "small": {"data.validation_fraction": 0.1, "distill.teacher_config": "", "train.epochs": 3},
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
