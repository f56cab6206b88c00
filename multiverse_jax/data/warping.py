"""A random change of framing that, unlike a crop, cuts nothing off."""

import jax
import jax.numpy as jnp

from multiverse_jax.data.augmentation import bilinear


def warp(image: jax.Array, key: jax.Array, strength: float, flip: bool = False) -> jax.Array:
    """Moves, zooms and turns the middle of one image, while its edges stay where they are.

    Each coordinate u, from −1 to 1, gets a random affine move times 1 − u². So what a crop would
    cut off is only squeezed. If `flip`, half of the results are mirrored.
    """
    height, width, _ = image.shape
    down, across, taller, wider, turn, mirror = strength * jax.random.uniform(key, (6,), minval=-1)
    y, x = jnp.meshgrid(jnp.linspace(-1, 1, height), jnp.linspace(-1, 1, width), indexing="ij")
    # Mirroring afterwards would make XLA resample each image both ways.
    x = jnp.where(mirror < 0, -x, x) if flip else x
    rows = y + (1 - y * y) * (down + taller * y + turn * x)
    columns = x + (1 - x * x) * (across + wider * x - turn * y)
    return bilinear(image, (rows + 1) / 2 * (height - 1), (columns + 1) / 2 * (width - 1))
