"""Working through a batch a few images at a time, so that temporaries stay in the CPU's cache."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def count_chunks(items: int, most: int) -> int:
    """How many equal chunks of at most `most` hold the items with the fewest places to spare."""
    fewest = -(-items // max(most, 1))
    return min(range(fewest, 2 * fewest), key=lambda count: -items % count)


def split_batch(x: jax.Array, most: int) -> jax.Array:
    """(N, ...) to (chunks, at most `most`, ...), with the fewest images of zeros at the end."""
    chunks = count_chunks(len(x), most)
    x = jnp.pad(x, [(0, -len(x) % chunks)] + [(0, 0)] * (x.ndim - 1))
    return x.reshape(chunks, -1, *x.shape[1:])


def join_batch(chunks: jax.Array, count: int) -> jax.Array:
    """Undoes `split_batch` of `count` images."""
    return chunks.reshape(-1, *chunks.shape[2:])[:count]


def unfused(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`function(*arrays)` in a pass of its own.

    Once XLA has fused a loop with a padding before it or a reshape after it, the loop is no longer
    vectorised, and is about four times slower. In JAX 0.10 a barrier alone does not prevent that.
    """

    def never(*arrays: jax.Array) -> jax.Array:
        return jnp.zeros_like(function(*arrays))

    return jax.lax.cond(jax.lax.optimization_barrier(True), function, never, *arrays)


def transposed(x: jax.Array, *axes: int) -> jax.Array:
    """`x.transpose(axes)`, as an `unfused` copy."""
    shape = [x.shape[axis] for axis in axes]
    moved = [axis for axis in axes if x.shape[axis] > 1]
    if moved == sorted(moved):
        return x.reshape(shape)

    # With a matrix at both ends, XLA cannot just note a new layout, here or in the gradient.
    def copy(rows: jax.Array) -> jax.Array:
        return rows.reshape(x.shape).transpose(axes).reshape(-1, shape[-1])

    return unfused(copy, x.reshape(-1, x.shape[-1])).reshape(shape)


def pad_for(x: jax.Array, kernel_shape: tuple[int, ...]) -> jax.Array:
    """Maps (N, H, W, C) with the zeros that a "same" convolution reads around them."""
    return jnp.pad(
        x, [(0, 0), *(((size - 1) // 2, size // 2) for size in kernel_shape[:2]), (0, 0)]
    )


def read_runs(values: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """(len(starts), length): runs of the flattened values, the form that XLA copies fastest."""
    numbers = jax.lax.GatherDimensionNumbers((1,), (), (0,))
    return jax.lax.gather(
        values.ravel(), starts[:, None], numbers, (length,), mode="promise_in_bounds"
    )


def block_at(x: jax.Array, starts: Sequence[ArrayLike], shape: Sequence[int]) -> jax.Array:
    """A dynamic slice. A check for negative starts would stop XLA from vectorising its readers."""
    return jax.lax.dynamic_slice(x, starts, shape, allow_negative_indices=False)


def interleaved(at_place: Callable[[int, int], jax.Array], strides: Sequence[int]) -> jax.Array:
    """Maps (N, H, W, C) whose pixels at each place in a cell of `strides` are `at_place(y, z)`."""
    down, across = map(range, strides)
    cells = jnp.stack([jnp.stack([at_place(y, z) for z in across], 3) for y in down], 2)
    return jax.lax.collapse(jax.lax.collapse(cells, 3, 5), 1, 3)


def varying_like(value: jax.Array, other: jax.Array) -> jax.Array:
    """Marks `value` as differing between the devices of a `shard_map` wherever `other` does.

    The gradient of a shared kernel is summed over devices at this mark, rather than in each chunk.
    """
    axes = jax.typeof(other).manual_axis_type.varying - jax.typeof(value).manual_axis_type.varying
    return jax.lax.pcast(value, tuple(axes), to="varying") if axes else value
