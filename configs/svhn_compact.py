"""One kernel reused at three resolutions, on SVHN.

multiverse-jax train --config=svhn_compact
"""

from ml_collections import ConfigDict

from multiverse_jax import load_config

SETTINGS = {
    "data.name": "svhn",
    "data.standardize": "image",
    "data.validation_fraction": 0.1,
    "augment.flip": False,
    "augment.shift": 2,
}
FULL_SIZE = {"model.maps": 96, "train.epochs": 12}


def get_config(variant: str = "") -> ConfigDict:
    return load_config(f"cifar10_compact:{variant}", SETTINGS | ({} if variant else FULL_SIZE))
