"""A tied net of under 100,000 parameters that learns from a teacher, by default from `photos`.

multiverse-jax train --config=photos_tiny --config.data.path=photos/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.largest_size": 64,
    "augment.flip": "auto",
    "augment.warp": 0.2,
    "model.name": "micro",
    "model.maps": 92,
    "model.early_maps": 40,
    "model.early_steps": 2,
    "model.steps": (2, 2, 2),
    "distill.teacher_config": "photos",
    "train.epochs": 0,
    "train.budget": 170_000,
    "train.batch_size": 0,
    "train.learning_rate": 0.05,
    "train.muon_rate": 0.02,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
    "train.prefer_later": True,
}

VARIANTS = {
    "small": {
        "data.largest_size": 32,
        "model.maps": 40,
        "model.early_maps": 20,
        "distill.teacher_config": "photos:small",
        "train.budget": 30_000,
    }
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
