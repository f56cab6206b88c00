"""Layers that give the same result whether or not the batch is split over devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from multiverse_jax.layers.multiverse import Copy, take_copy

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


class BatchNorm(nn.Module):
    """Batch normalisation over (N, H, W), with running statistics for each copy of the layer below.

    Training normalises away the differences in mean and scale between copies, so shared statistics
    would suit none of them.
    """

    copies: int = 1
    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array, train: bool, copy: Copy = None) -> jax.Array:
        maps = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (maps,), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (maps,), jnp.float32)
        means = self.variable("batch_stats", "mean", jnp.zeros, (self.copies, maps), jnp.float32)
        stds = self.variable("batch_stats", "std", jnp.ones, (self.copies, maps), jnp.float32)
        values = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if train:
            moments = jnp.stack([values.mean((0, 1, 2)), jnp.square(values).mean((0, 1, 2))])
            mean, square = jax.lax.pmean(moments, BATCH_AXIS) if batch_axis() else moments
            std = jnp.sqrt(jnp.maximum(square - mean**2, 0) + self.epsilon)
            used = 1 if copy is None else (jnp.arange(self.copies) == copy)[:, None]
            for running, seen in ((means, mean), (stds, std)):
                step = (1 - self.momentum) * used * (seen[None] - running.value)
                running.value += step.astype(jnp.float32)
        else:
            mean, std = take_copy(means.value, copy), take_copy(stds.value, copy)
        # Subtracting the mean from the maps would store them once more for the gradient.
        gain = scale / std
        gain, shift = (jax.lax.broadcast_to_rank(v, x.ndim) for v in (gain, bias - mean * gain))
        return (values * gain + shift).astype(x.dtype)
