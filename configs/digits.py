"""A tied recursive net on scikit-learn's 8×8 digits, which need no download.

multiverse-jax train --config=digits
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "digits",
    "model.maps": 32,
    "model.layers": 2,
    "model.stem_size": 3,
    "model.pool_size": 2,
    "train.epochs": 40,
    "train.batch_size": 32,
    "train.learning_rate": 0.1,
}

VARIANTS = {"small": {"train.epochs": 5}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
