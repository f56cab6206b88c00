"""What the layers compute, as pure functions that the linen and NNX modules share."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution import convolve
from multiverse_jax.layers.copies import Copy, take_copy

# A kernel, and its bias if it has one.
Weights = tuple[jax.Array, jax.Array | None]
Strides = int | tuple[int, int]

DENSE_INIT = jax.nn.initializers.lecun_normal()
CONV_INIT = jax.nn.initializers.he_normal()
# On a CPU, the gradient of a convolution is 40 times slower inside an XLA loop. A scan's `unroll`
# of 0 unrolls it whole, where its length would leave a loop around a single layer.
UNROLLED = 0


def take_weights(weights: Weights, copy: Copy) -> Weights:
    """One copy of the kernel and the bias, or their means."""
    return jax.tree.map(lambda array: take_copy(array, copy), weights)


def dense(x: jax.Array, weights: Weights, dtype: DTypeLike | None = None) -> jax.Array:
    """(..., inputs) to (..., outputs), by the weights of one copy."""
    x, (kernel, bias) = floating(x, dtype), weights
    return _add_bias(x @ kernel.astype(x.dtype), bias)


def conv(
    x: jax.Array,
    weights: Weights,
    pool: int = 1,
    convolution: str = "auto",
    dtype: DTypeLike | None = None,
    strides: Strides = 1,
) -> jax.Array:
    """A "same" convolution of (N, H, W, C) and a max pool, by the weights of one copy."""
    x, (kernel, bias) = floating(x, dtype), weights
    if x.ndim != 4 or x.shape[-1] != kernel.shape[2]:
        raise UserError(
            f"The convolution takes a batch (N, H, W, {kernel.shape[2]}), not the shape {x.shape}."
        )
    steps = _pair("strides", (strides, strides) if isinstance(strides, int) else strides)
    return _add_bias(convolve(x, kernel.astype(x.dtype), pool, convolution, steps), bias)


def stack_step(z: jax.Array, weights: Weights, convolution: str) -> jax.Array:
    """Z ← max(0, b + W * Z), by the weights of one copy."""
    return jax.nn.relu(conv(z, weights, convolution=convolution))


def floating(x: jax.Array, dtype: DTypeLike | None) -> jax.Array:
    """In `dtype` or, without one, in its own if that is floating point."""
    return jnp.asarray(x, jnp.result_type(x, float) if dtype is None else dtype)


def filters_shape(kernel_size: tuple[int, int], channels: int, maps: int) -> tuple[int, ...]:
    return *_pair("kernel_size", kernel_size), channels, maps


def _pair(name: str, value: Sequence[int]) -> tuple[int, int]:
    if not isinstance(value, Sequence) or len(value) != 2 or min(value) < 1:
        raise UserError(f"{name} must be a pair of positive numbers, such as (3, 3), not {value}.")
    return value[0], value[1]


def _add_bias(y: jax.Array, bias: jax.Array | None) -> jax.Array:
    return y if bias is None else y + jax.lax.broadcast_to_rank(bias.astype(y.dtype), y.ndim)
