"""Initial weights, and how the k copies of a layer start orthogonal.

Copies lie on the leading axis. A "column" is what feeds one output: a column of a dense kernel, or
one filter of a convolution, flattened.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn.initializers import Initializer

from multiverse_jax.errors import UserError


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


def orthogonal_copies(
    key: jax.Array, initializer: Initializer, copies: int, shape: tuple[int, ...]
) -> jax.Array:
    """Draws `copies` kernels whose columns are orthogonal across copies and keep their norms.

    Copies of the `identity` are permutations of the maps instead, since equal draws have no
    direction left to orthogonalise.
    """
    fan_in = math.prod(shape[:-1])
    if not 1 <= copies <= fan_in:
        raise UserError(
            f"A layer with {fan_in} inputs to each output can hold 1 to {fan_in} orthogonal "
            f"copies, not {copies}. Change the number of copies (multiverse.copies)."
        )
    if copies == 1:
        return initializer(key, shape, jnp.float32)[None]
    if initializer is identity:
        return _permuted_identities(key, copies, shape)
    draws = jax.vmap(lambda key: initializer(key, shape, jnp.float32))(
        jax.random.split(key, copies)
    )
    columns = draws.reshape(copies, fan_in, -1).T
    directions, _ = jnp.linalg.qr(columns)
    return (directions * jnp.linalg.norm(columns, axis=1, keepdims=True)).T.reshape(draws.shape)


def identity(
    key: jax.Array, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None
) -> jax.Array:
    """The kernel (height, width, M, M) with which a "same" convolution returns its input."""
    height, width, maps, _ = shape
    return (
        jnp.zeros(shape, dtype)
        .at[(height - 1) // 2, (width - 1) // 2]
        .set(jnp.eye(maps, dtype=dtype))
    )


def _permuted_identities(key: jax.Array, copies: int, shape: tuple[int, ...]) -> jax.Array:
    """Copy t rotates the maps by t places within groups of at least k maps.

    Each copy passes its input on whole, and so does their mean once the maps of a group agree,
    which is the low-rank state that training leads to.
    """
    maps = shape[-1]
    if copies > maps:
        raise UserError(
            f"{copies} copies of a kernel that starts as the identity need at least {copies} maps, "
            f"not {maps}. Lower multiverse.copies or raise model.maps."
        )
    groups = np.array_split(np.arange(maps), maps // copies)
    orders = [np.concatenate([np.roll(group, t) for group in groups]) for t in range(copies)]
    kernel = identity(key, shape, jnp.float32)
    return jnp.stack([kernel[..., order] for order in orders])
