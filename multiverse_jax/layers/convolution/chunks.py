"""Working through a batch a few images at a time, so that temporaries stay in the CPU's cache."""

import jax
import jax.numpy as jnp


def split_batch(x: jax.Array, most: int) -> jax.Array:
    """(N, ...) to (chunks, at most `most`, ...), with the fewest images of zeros at the end."""
    fewest = -(-len(x) // max(most, 1))
    chunks = min(range(fewest, 2 * fewest), key=lambda count: -len(x) % count)
    x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
    return x.reshape(chunks, -1, *x.shape[1:])


def join_batch(chunks: jax.Array, count: int) -> jax.Array:
    """Undoes `split_batch` of `count` images."""
    return chunks.reshape(-1, *chunks.shape[2:])[:count]


def varying_like(value: jax.Array, other: jax.Array) -> jax.Array:
    """Marks `value` as differing between the devices of a `shard_map` wherever `other` does.

    The gradient of a shared kernel is summed over devices at this mark, rather than in each chunk.
    """
    axes = jax.typeof(other).manual_axis_type.varying - jax.typeof(value).manual_axis_type.varying
    return jax.lax.pcast(value, tuple(axes), to="varying") if axes else value
