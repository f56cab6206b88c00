"""A tied net that tells handwritten characters apart, in alphabets that it never saw.

multiverse-jax train --config=omniglot_embedding --config.data.path=omniglot/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

# Nothing is held out, since what counts is the score on other alphabets.
SETTINGS = {
    "data.name": "custom",
    "data.class_depth": 2,
    "data.full_class_names": True,
    "data.image_size": 32,
    "data.channels": 1,
    "data.fit": "crop",
    "data.orientations": 8,
    "data.test_fraction": 0.0,
    "data.validation_fraction": 0.0,
    "augment.distort": 0.15,
    "model.name": "compact",
    "model.maps": 64,
    "model.embedding": 64,
    "train.epochs": 70,
    "train.batch_size": 64,
    "train.optimizer": "adamw",
    "train.learning_rate": 0.01,
    "train.muon_rate": 0.02,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 0.05,
}

VARIANTS = {"small": {"model.maps": 48, "train.epochs": 6}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
