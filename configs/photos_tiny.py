"""A tied net for a microcontroller, which starts from the zoo's `photos_base` and works offline.

multiverse-jax train --config=photos_tiny --config.data.path=photos/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.largest_size": 84,
    "augment.flip": "auto",
    "augment.warp": 0.2,
    "augment.colour": "auto",
    "model.name": "strided",
    "finetune.warm_start": "photos_base",
    "distill.teacher_config": "photos",
    "distill.only_with_images": True,
    "train.epochs": 0,
    "train.budget": 150_000,
    "train.batch_size": 0,
    "train.learning_rate": 0.03,
    "train.muon_rate": 0.025,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
    "train.label_smoothing": 0.1,
    "train.prefer_later": True,
}

VARIANTS = {
    "small": {
        "data.largest_size": 48,
        "distill.teacher_config": "photos:small",
        "train.budget": 30_000,
    }
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
