"""The net of Eigen et al. on CIFAR-10, with a kernel for each layer.

python -m experiments.main --config=configs/cifar10_untied.py
"""

from ml_collections import ConfigDict

from multiverse_jax import load_config


def get_config(variant: str = "") -> ConfigDict:
    return load_config(f"cifar10_tied:{variant}", {"model.tied": False})
