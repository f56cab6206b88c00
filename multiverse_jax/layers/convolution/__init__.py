"""Convolution paths, and the one place that chooses between them.

Each path takes maps (N, H, W, C), a kernel (height, width, C, M) and a pool size, and returns the
maximum of each `pool` × `pool` window of their "same" convolution.
"""

from collections.abc import Callable

import jax

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution.direct import direct, reference
from multiverse_jax.layers.convolution.patches import pooled_patches
from multiverse_jax.layers.convolution.winograd import winograd

ConvolutionPath = Callable[[jax.Array, jax.Array, int], jax.Array]


def convolve(x: jax.Array, kernel: jax.Array, pool: int, convolution: str) -> jax.Array:
    """A "same" convolution of (N, H, W, C), then the maximum of each `pool` × `pool` window."""
    if convolution not in ("auto", "reference"):
        raise UserError(f'convolution must be "auto" or "reference", not {convolution!r}.')
    if convolution == "reference":
        return reference(x, kernel, pool)
    return fastest_path(jax.default_backend(), x.shape, kernel.shape, pool)(x, kernel, pool)


def fastest_path(
    backend: str, shape: tuple[int, ...], kernel_shape: tuple[int, ...], pool: int
) -> ConvolutionPath:
    """The path for maps of `shape` on a backend."""
    height, width, channels, maps = kernel_shape
    # The tuned paths plan their work from sizes, so those must be known and leave some output.
    known = all(isinstance(size, int) for size in shape)
    if backend != "cpu" or not known or shape[0] == 0 or min(shape[1:3]) < pool:
        return reference
    if pool > 1 and channels <= 4:
        return pooled_patches
    if height == width and height in (3, 5) and min(channels, maps) >= 32 and maps > 32:
        return winograd
    return direct
