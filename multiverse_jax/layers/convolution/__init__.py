"""Convolution paths, and the one place that chooses between them.

Each path takes maps (N, H, W, C), a kernel (height, width, C, M) and a pool size, and returns the
maximum of each `pool` × `pool` window of their "same" convolution.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

import jax

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution.depthwise import grouped, shifted_maps
from multiverse_jax.layers.convolution.direct import direct, pointwise, reference
from multiverse_jax.layers.convolution.patches import pooled_patches
from multiverse_jax.layers.convolution.shifted import shifted_rows
from multiverse_jax.layers.convolution.winograd import relative_cost, winograd
from multiverse_jax.layers.pooling import max_pool

ConvolutionPath = Callable[[jax.Array, jax.Array, int], jax.Array]


# Unlike a plain variable, it is part of the key under which `jax.jit` keeps a trace.
_only_reference = jax.make_user_context(default_value=False)


def choosing(convolution: str) -> AbstractContextManager[None]:
    """Within `choosing("reference")`, layers trace to `lax.conv` whatever their own field says."""
    return _only_reference(wants_reference(convolution))


def wants_reference(convolution: str) -> bool:
    if convolution not in ("auto", "reference"):
        raise UserError(f'convolution must be "auto" or "reference", not {convolution!r}.')
    return convolution == "reference" or _only_reference.value


def convolve(
    x: jax.Array, kernel: jax.Array, pool: int, convolution: str, strides: tuple[int, int] = (1, 1)
) -> jax.Array:
    """A "same" convolution of (N, H, W, C), then the maximum of each `pool` × `pool` window."""
    if wants_reference(convolution):
        return reference(x, kernel, pool, strides)
    if strides != (1, 1):
        return max_pool(reference(x, kernel, 1, strides), pool, pool)
    return fastest_path(jax.default_backend(), x.shape, kernel.shape, pool)(x, kernel, pool)


def convolve_depthwise(x: jax.Array, kernel: jax.Array, stride: int, convolution: str) -> jax.Array:
    """An evenly padded convolution of each map of (N, H, W, C) with its own filter."""
    plain = wants_reference(convolution) or not _can_tune(jax.default_backend(), x.shape)
    return (grouped if plain else shifted_maps)(x, kernel, stride)


def fastest_path(
    backend: str, shape: tuple[int, ...], kernel_shape: tuple[int, ...], pool: int
) -> ConvolutionPath:
    """The path for maps of `shape` on a backend."""
    height, width, channels, _ = kernel_shape
    if not _can_tune(backend, shape):
        return reference
    # The tuned paths also need some output, and count the values of all patches in 32 bits.
    padded = shape[0] * (shape[1] + height) * (shape[2] + width) * channels
    if min(shape[1:3]) < pool or not 0 < padded * width < 2**31:
        return reference
    if height == width == 1:
        return pointwise
    if channels <= 4 and pool > 1:
        return pooled_patches
    if height == width and height in (3, 5) and relative_cost(shape, kernel_shape) < 1:
        return winograd
    return shifted_rows if shape[1] * shape[2] >= 32 * 32 and channels > 1 else direct


def _can_tune(backend: str, shape: tuple[int, ...]) -> bool:
    """The tuned paths plan their work from sizes, which an export may leave symbolic."""
    return backend == "cpu" and all(isinstance(size, int) for size in shape)
