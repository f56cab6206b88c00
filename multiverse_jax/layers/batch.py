"""Layers that give the same result whether or not the batch is split over devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp

# The mesh axis along which `shard_map` splits a batch.
BATCH_AXIS = "batch"


def batch_axis() -> str | None:
    """The name of the axis that the batch is split over, or None where it is whole."""
    return BATCH_AXIS if BATCH_AXIS in jax.sharding.get_abstract_mesh().manual_axes else None


def example_keys(key: jax.Array, count: int) -> jax.Array:
    """A key for each of this device's `count` examples, from its place in the whole batch."""
    first = jax.lax.axis_index(BATCH_AXIS) * count if batch_axis() else 0
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, first + jnp.arange(count))


def dropout(x: jax.Array, rate: float, key: jax.Array) -> jax.Array:
    """Zeroes each value with probability `rate` and scales the others to keep the mean."""
    keep = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(
        example_keys(key, len(x))
    )
    return jnp.where(keep, x / (1 - rate), 0)


def batch_norm(x: jax.Array, train: bool, name: str) -> jax.Array:
    """Batch normalisation with the whole batch's statistics, inside a compact method."""
    return nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, axis_name=batch_axis(), name=name)(
        x
    )
