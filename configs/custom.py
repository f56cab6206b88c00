"""A small conv net on your own images: an .npz file, or a folder for each class.

multiverse-jax train --config=custom --config.data.path=photos/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.image_size": 32,
    "augment.shift": 2,
    "model.name": "small",
    "train.epochs": 30,
    "train.batch_size": 32,
    "train.learning_rate": 0.05,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
}

VARIANTS = {"small": {"model.maps": 16, "train.epochs": 10}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
