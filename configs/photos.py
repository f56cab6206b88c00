"""A MobileNet from ImageNet, fine-tuned on your photos: accurate, with about a million parameters.

multiverse-jax train --config=photos --config.data.path=photos/
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.pixels": 160 * 160,
    "augment.flip": "auto",
    "augment.warp": 0.2,
    "model.name": "mobilenetv4_conv_small",
    "finetune.model": "hf:timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "finetune.fixed": ("stem", "block0", "block1"),
    "finetune.keep_statistics": True,
    "finetune.fit_head": True,
    "train.optimizer": "adamw",
    "train.epochs": 0,
    "train.budget": 12_000,
    "train.batch_size": 0,
    "train.learning_rate": 8e-5,
    "train.schedule": "cosine",
    "train.warmup_steps": 20,
    "train.weight_decay": 0.05,
    "train.label_smoothing": 0.1,
}

VARIANTS = {
    "small": {
        "data.pixels": 224 * 224,
        "finetune.freeze": True,
        "train.budget": 60_000,
        "train.learning_rate": 1e-3,
    }
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
