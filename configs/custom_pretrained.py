"""A new head on a frozen ResNet-18 from ImageNet. The config `photos` is a ninth of the size.

multiverse-jax train --config=custom_pretrained --config.data.path=photos/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "model.name": "resnet18",
    "finetune.model": "hf:timm/resnet18.a1_in1k",
    "finetune.freeze": True,
    "train.epochs": 0,
    "train.batch_size": 0,
    "train.learning_rate": 0.05,
    "train.clip_norm": 5.0,
    "train.weight_decay": 1e-3,
}

VARIANTS = {"small": {"data.image_size": 128}}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
