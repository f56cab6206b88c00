"""A small conv net on your own images, with its size, batch and length chosen from them.

multiverse-jax train --config=custom --config.data.path=photos/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.largest_size": 64,
    "augment.flip": "auto",
    "augment.warp": 0.15,
    "model.name": "small",
    "train.epochs": 0,
    "train.batch_size": 0,
    "train.learning_rate": 0.05,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
    "train.prefer_later": True,
}

VARIANTS = {"small": {"data.largest_size": 32, "model.maps": 16, "train.epochs": 10}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
