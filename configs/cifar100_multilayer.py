"""Two copies of the last convolution and of the embedding on CIFAR-100 (Table IV, k = p = 2).

python -m experiments.main --config=configs/cifar100_multilayer.py:small
"""

from ml_collections import ConfigDict

from multiverse_jax import load_config


def get_config(variant: str = "") -> ConfigDict:
    last_convolution = "conv4" if variant == "small" else "conv33"
    copies = {"multiverse.copies": 2, "multiverse.at": (last_convolution, "embedding")}
    # Each copy sees half of the batches, which the short run has to make up for.
    length = {"train.epochs": 14} if variant == "small" else {}
    return load_config(f"cifar100_multiverse:{variant}", copies | length)
