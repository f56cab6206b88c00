"""Five orthogonal classifiers on CIFAR-100's classes 0–89, verified on 90–99 (Table IV).

python -m experiments.main --config=configs/cifar100_multiverse.py:small
"""

from ml_collections import ConfigDict

from multiverse_jax import make_config

SETTINGS = {
    "data.name": "cifar100",
    "data.target_classes": range(90, 100),
    "augment.flip": "auto",
    "model.name": "nin",
    "multiverse.copies": 5,
    "multiverse.penalty": 3e-3,
    "train.epochs": 45,
    "train.batch_size": 100,
    "train.learning_rate": 0.05,
    "train.clip_norm": 5.0,
    "train.weight_decay": 5e-4,
}

VARIANTS = {
    # Section VI's division of the rate, and the schedule of MatConvNet's Network in Network.
    "paper": {
        "multiverse.divide_decay": "all",
        "train.learning_rate": 0.02,
        "train.schedule": "steps",
        "train.warmup_steps": 0,
        "train.clip_norm": 0.0,
    },
    # Without batch norm, SGD is slow to start this net. The embedding and the head stay with SGD.
    "muon": {"data.whiten": True, "train.muon_rate": 0.02},
    "small": {
        "model.name": "small",
        "train.epochs": 10,
        "train.batch_size": 128,
        "train.learning_rate": 0.1,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    return make_config(SETTINGS, variant, VARIANTS)
