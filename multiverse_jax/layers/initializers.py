"""Initial weights for layers whose inputs are rectified."""

from typing import Any

import jax
from jax.nn.initializers import Initializer


def centred_normal(scale: float) -> Initializer:
    """Variance `scale` / fan-in, with each column's mean taken out.

    Rectified inputs share a large positive mean. Uncentred, that mean grows with depth until all
    images look alike, and a deep net without normalisation stays at chance for hundreds of steps.
    """
    normal = jax.nn.initializers.variance_scaling(scale, "fan_in", "normal")

    def initialize(*args: Any, **kwargs: Any) -> jax.Array:
        kernel = normal(*args, **kwargs)
        return kernel - kernel.mean(axis=tuple(range(kernel.ndim - 1)), keepdims=True)

    return initialize


# A little above He's 2, since centring removes the part of the signal that its mean carried.
AFTER_RELU = centred_normal(2.5)
FIRST_LAYER = jax.nn.initializers.he_normal()
# Under batch norm, small initial weights are overwritten sooner, and so copies come to agree.
UNDER_BATCH_NORM = jax.nn.initializers.variance_scaling(1 / 6, "fan_in", "normal")
