"""Convolution paths, and the one place that chooses between them.

Each path takes maps (N, H, W, C), a kernel (height, width, C, M) and a pool size, and returns the
maximum of each `pool` × `pool` window of their "same" convolution.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution.depthwise import grouped, shifted_maps
from multiverse_jax.layers.convolution.direct import by_spectra, direct, pointwise, reference
from multiverse_jax.layers.convolution.patches import pooled_patches
from multiverse_jax.layers.convolution.tiles import winograd_tiles
from multiverse_jax.layers.convolution.unfolded import unfolded
from multiverse_jax.layers.convolution.winograd import relative_cost, winograd
from multiverse_jax.layers.pooling import max_pool
from multiverse_jax.layers.storing import stored_relu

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
        path = reference if _is_plain(x, kernel, convolution) else unfolded
        return max_pool(path(x, kernel, 1, strides), pool, pool)
    return fastest_path(jax.default_backend(), x.shape, kernel.shape, pool)(x, kernel, pool)


def convolve_halving(x: jax.Array, kernel: jax.Array, convolution: str) -> jax.Array:
    """An evenly padded convolution of (N, H, W, C) with a stride of 2."""
    margins = tuple((side // 2, side // 2) for side in kernel.shape[:2])
    return (reference if _is_plain(x, kernel, convolution) else unfolded)(
        x, kernel, 1, (2, 2), margins
    )


def convolve_depthwise(x: jax.Array, kernel: jax.Array, stride: int, convolution: str) -> jax.Array:
    """An evenly padded convolution of each map of (N, H, W, C) with its own filter."""
    return (grouped if _is_plain(x, kernel, convolution) else shifted_maps)(x, kernel, stride)


def convolve_constant(x: jax.Array, kernel: np.ndarray) -> jax.Array:
    """An unpadded convolution of images (N, H, W, C) with a wide filter that is not trained."""
    if _is_plain(x, kernel, "auto"):
        return reference(x, jnp.asarray(kernel, x.dtype), 1, margins=((0, 0), (0, 0)))
    return by_spectra(x, kernel)


def rectify(x: jax.Array, convolution: str) -> jax.Array:
    """The ReLU after a batch norm."""
    return stored_relu(x) if is_tuned_batch(x, convolution) else jax.nn.relu(x)


def is_tuned_batch(x: jax.Array, convolution: str) -> bool:
    """Whether these are several images on a CPU, outside the reference path."""
    if wants_reference(convolution) or jax.default_backend() != "cpu":
        return False
    return isinstance(x.shape[0], int) and x.shape[0] > 1


def fastest_path(
    backend: str, shape: tuple[int, ...], kernel_shape: tuple[int, ...], pool: int
) -> ConvolutionPath:
    """The path for maps of `shape` on a backend."""
    height, width, channels, _ = kernel_shape
    if not _can_tune(backend, shape, kernel_shape) or min(shape[1:3]) < pool:
        return reference
    if height == width == 1:
        return pointwise
    # One image repays neither transforming the kernel nor the time that tracing these paths takes.
    if shape[0] == 1:
        return direct
    if channels <= 4 and pool > 1:
        return pooled_patches
    if height == width and height in (3, 5):
        if shape[1] * shape[2] >= 16 * 16 and min(kernel_shape[2:]) >= 32:
            return winograd_tiles
        if relative_cost(shape, kernel_shape) < 1:
            return winograd
    return unfolded if shape[1] * shape[2] >= 32 * 32 else direct


def _is_plain(x: jax.Array, kernel: jax.Array | np.ndarray, convolution: str) -> bool:
    return wants_reference(convolution) or not _can_tune(
        jax.default_backend(), x.shape, kernel.shape
    )


def _can_tune(backend: str, shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> bool:
    """The tuned paths plan their work from sizes, which an export may leave symbolic.

    They also need some output, and count the values of all patches in 32 bits.
    """
    if backend != "cpu" or not all(isinstance(size, int) for size in shape):
        return False
    (count, height, width, channels), (tall, wide, _, maps) = shape, kernel_shape
    return 0 < count * (height + tall) * (width + wide) * max(channels * wide, maps) < 2**31
