"""Five orthogonal classifiers on CASIA-WebFace, a folder per person, verified on LFW (Table V).

python -m experiments.main --config=configs/casia_multiverse.py --config.data.path=CASIA-WebFace \
    --config.data.target_path=lfw --config.data.pairs=pairs.txt
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "custom",
    "data.image_size": 100,
    "data.channels": 1,
    "data.fit": "crop",
    "data.standardize": "image",
    "data.validation_fraction": 0.1,
    "data.test_fraction": 0.0,
    "augment.flip": True,
    "model.name": "scratch",
    "multiverse.copies": 5,
    "multiverse.penalty": 3e-3,
    "train.epochs": 30,
    "train.batch_size": 64,
    "train.balanced": False,
    "train.calibrate": False,
    "train.learning_rate": 0.02,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
}

VARIANTS = {
    # Section VI's division of the rate, with plain momentum and a stepped schedule.
    "paper": {
        "multiverse.divide_decay": "all",
        "train.learning_rate": 0.01,
        "train.schedule": "steps",
        "train.warmup_steps": 0,
        "train.clip_norm": 0.0,
    },
    "small": {
        "data.image_size": 48,
        "augment.shift": 2,
        "model.name": "small",
        "train.epochs": 20,
        "train.learning_rate": 0.1,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
