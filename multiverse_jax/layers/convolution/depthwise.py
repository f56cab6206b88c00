"""Depthwise convolution: each map has a filter of its own.

The kernel is (side, side, 1, C), with a side of 3 or 5, and the stride is 1 or 2. Maps are padded
evenly, as PyTorch pads them. On a CPU, XLA's grouped convolution is many times slower than a sum of
shifted maps, and so is the gradient that JAX would derive from that sum.
"""

import functools
import itertools

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import block_at, interleaved, unfused, varying_like

# The padded maps and the kernel.
Saved = tuple[jax.Array, jax.Array]


def grouped(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`lax.conv`: the definition, and the path of GPUs, TPUs and exports."""
    margins = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        margins,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


@functools.partial(jax.jit, static_argnames="stride")
def shifted_maps(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    # The kernel's gradient is a running sum over the batch, which bfloat16 would lose.
    exact = jnp.promote_types(x.dtype, jnp.float32)
    maps, kernel = varying_like(x, kernel), varying_like(kernel, x)
    return _convolve(maps.astype(exact), kernel.astype(exact), stride).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return _forward(x, kernel, stride)[0]


def _forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, Saved]:
    count, height, width, maps = x.shape

    def add_taps(padded: jax.Array, kernel: jax.Array) -> jax.Array:
        terms = [
            jax.lax.slice(
                padded, (0, i, j, 0), (count, i + height, j + width, maps), (1, stride, stride, 1)
            )
            * kernel[i, j][None, None]
            for i, j in itertools.product(range(len(kernel)), repeat=2)
        ]
        return functools.reduce(jnp.add, terms)

    saved = _padded(x, kernel), kernel
    return unfused(add_taps, *saved), saved


def _backward(stride: int, saved: Saved, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    padded, kernel = saved
    height, width = (size - len(kernel) + 1 for size in padded.shape[1:3])
    of_maps = _maps_gradient(gradient, kernel, stride)[:, :height, :width]
    return of_maps, _kernel_gradient(padded, gradient, len(kernel), stride)


_convolve.defvjp(_forward, _backward)


def _maps_gradient(gradient: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Pixels at one place in each `stride` × `stride` cell meet the same few taps."""
    _, height, width, _ = gradient.shape
    side, margin = len(kernel), len(kernel) // 2

    def taps(place: int) -> list[tuple[int, int]]:
        """Along one axis: each tap, and where its outputs start in the padded gradient."""
        reach = place + margin
        return [(i, margin + (reach - i) // stride) for i in range(reach % stride, side, stride)]

    def at_place(padded: jax.Array, kernel: jax.Array, row: int, column: int) -> jax.Array:
        terms = [
            padded[:, y : y + height, z : z + width] * kernel[i, j][None, None]
            for (i, y), (j, z) in itertools.product(taps(row), taps(column))
        ]
        return functools.reduce(jnp.add, terms)

    def at_every_place(padded: jax.Array, kernel: jax.Array) -> jax.Array:
        return interleaved(functools.partial(at_place, padded, kernel), (stride, stride))

    return unfused(at_every_place, _padded(gradient, kernel), kernel)


def _kernel_gradient(padded: jax.Array, gradient: jax.Array, side: int, stride: int) -> jax.Array:
    """The sum of all patches, each scaled by its output's gradient."""
    count, height, width, maps = gradient.shape

    def add_row(y: jax.Array, totals: jax.Array) -> jax.Array:
        # Written out, the sum is one vectorised loop. XLA's reductions over pixels are not.
        for z in range(width):
            patches = block_at(padded, (0, y * stride, z * stride, 0), totals.shape)
            totals += patches * block_at(gradient, (0, y, z, 0), (count, 1, 1, maps))
        return totals

    zeros = varying_like(jnp.zeros((count, side, side, maps), gradient.dtype), gradient)
    return jax.lax.fori_loop(0, height, add_row, zeros).sum(0)[:, :, None]


def _padded(x: jax.Array, kernel: jax.Array) -> jax.Array:
    margin = (len(kernel) // 2,) * 2
    return jnp.pad(x, [(0, 0), margin, margin, (0, 0)])
