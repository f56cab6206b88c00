"""Depthwise convolution: each map has a filter of its own.

The kernel is (side, side, 1, C), with a side of 3 or 5, and the stride is 1 or 2. Maps are padded
evenly, as PyTorch pads them. On a CPU, XLA's grouped convolution is many times slower than a sum of
shifted maps, and so is the gradient that JAX would derive from that sum.
"""

import functools
import itertools

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import unfused, varying_like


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

    return unfused(add_taps, _padded(x, kernel), kernel)


def _backward(
    stride: int, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    of_maps = _maps_gradient(gradient, kernel, stride)[:, : x.shape[1], : x.shape[2]]
    return of_maps, _kernel_gradient(x, gradient, kernel, stride)


_convolve.defvjp(lambda x, kernel, stride: (_convolve(x, kernel, stride), (x, kernel)), _backward)


def _maps_gradient(gradient: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Pixels at one place in each `stride` × `stride` cell meet the same few taps."""
    count, height, width, maps = gradient.shape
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
        places = range(stride)
        rows = [jnp.stack([at_place(padded, kernel, y, z) for z in places], 3) for y in places]
        return jnp.stack(rows, axis=2).reshape(count, height * stride, width * stride, maps)

    return unfused(at_every_place, _padded(gradient, kernel), kernel)


def _kernel_gradient(
    x: jax.Array, gradient: jax.Array, kernel: jax.Array, stride: int
) -> jax.Array:
    """The sum of all patches, each scaled by its output's gradient."""
    side, (count, height, width, maps) = len(kernel), gradient.shape
    padded = _padded(x, kernel)
    lines, scales = padded.reshape(-1, *padded.shape[2:]), gradient.reshape(-1, width, maps)

    def add_patches(total: jax.Array, rows: jax.Array, scales: jax.Array) -> jax.Array:
        # Written out, the sum is one vectorised loop. XLA's reductions over pixels are not.
        for z in range(width):
            total += rows[:, z * stride : z * stride + side] * scales[None, z : z + 1]
        return total

    def add_row(row: jax.Array, total: jax.Array) -> jax.Array:
        top = row // height * padded.shape[1] + row % height * stride
        rows = jax.lax.dynamic_slice_in_dim(lines, top, side)
        return unfused(add_patches, total, rows, scales[row])

    zeros = varying_like(jnp.zeros((side, side, maps), x.dtype), gradient)
    return jax.lax.fori_loop(0, count * height, add_row, zeros)[:, :, None]


def _padded(x: jax.Array, kernel: jax.Array) -> jax.Array:
    margin = (len(kernel) // 2,) * 2
    return jnp.pad(x, [(0, 0), margin, margin, (0, 0)])
