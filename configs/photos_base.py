"""The tied trunk that `photos_tiny` starts from, on Tiny ImageNet. The zoo has its weights.

multiverse-jax train --config=photos_base --config.data.path=tiny-imagenet/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.fit": "stretch",
    "data.grouping": False,
    "data.validation_fraction": 0.02,
    "augment.flip": True,
    "model.name": "strided",
    "model.embedding": 128,
    "match.model": "hf:timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "match.image_size": 128,
    "train.epochs": 34,
    "train.learning_rate": 0.1,
    "train.muon_rate": 0.02,
    "train.warmup_steps": 50,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-5,
    "train.balanced": False,
    "train.calibrate": False,
}

VARIANTS = {"small": {"data.train_limit": 20_000, "train.epochs": 4}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
