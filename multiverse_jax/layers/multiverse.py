"""Dense and convolution layers with k orthogonal copies of their weights (Littwin and Wolf).

What they compute is in pure functions, which the NNX modules share.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike, DTypeLike

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution import convolve
from multiverse_jax.layers.initializers import orthogonal_copies

# The index of one copy, or None for the average of all.
Copy = ArrayLike | None
# A kernel, and its bias if it has one.
Weights = tuple[jax.Array, jax.Array | None]
Strides = int | tuple[int, int]

DENSE_INIT = jax.nn.initializers.lecun_normal()
CONV_INIT = jax.nn.initializers.he_normal()


def take_copy(weights: jax.Array, copy: Copy) -> jax.Array:
    """One copy of `weights` (k, ...), or their mean. A traced index does not recompile."""
    if isinstance(copy, int) and not 0 <= copy < len(weights):
        raise UserError(f"There is no copy {copy}: the layer has copies 0 to {len(weights) - 1}.")
    if len(weights) == 1:
        return weights[0]
    if copy is None:
        return weights.mean(axis=0)
    return jax.lax.dynamic_index_in_dim(weights, copy, keepdims=False)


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


def declare_weights(
    module: nn.Module,
    initializer: Initializer,
    copies: int,
    shape: tuple[int, ...],
    use_bias: bool = True,
) -> Weights:
    """The parameters `kernel` (k, *shape) and `bias` (k, outputs) of a layer."""
    kernel = module.param("kernel", orthogonal_copies, initializer, copies, shape)
    if not use_bias:
        return kernel, None
    return kernel, module.param("bias", nn.initializers.zeros, (copies, shape[-1]), jnp.float32)


class MultiverseDense(nn.Module):
    """A dense layer with `copies` kernels that start column-wise orthogonal.

    Add `orthogonality_penalty` of its `kernel` to the loss to keep them so.

    Attributes:
        features: Number of outputs.
        copies: k. At 1 this is an ordinary dense layer.
        kernel_init: Draws each copy, before they are made orthogonal.
        dtype: What it computes in; by default its input's, if that is floating point. The weights
            stay float32.
        use_bias: Whether it has a `bias`.
    """

    features: int
    copies: int = 1
    kernel_init: Initializer = DENSE_INIT
    dtype: DTypeLike | None = None
    use_bias: bool = True

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(..., inputs) to (..., features), by one copy or, by default, by averaged weights."""
        return dense(x, take_weights(self._weights(x.shape[-1]), copy), self.dtype)

    def each(self, x: jax.Array) -> jax.Array:
        """(..., inputs) to (k, ..., features): the output of every copy."""
        return jax.vmap(lambda one: dense(x, one, self.dtype))(self._weights(x.shape[-1]))

    @nn.compact
    def _weights(self, inputs: int) -> Weights:
        shape = inputs, self.features
        return declare_weights(self, self.kernel_init, self.copies, shape, self.use_bias)


class MultiverseConv(nn.Module):
    """A "same" convolution with `copies` kernels whose filters start orthogonal.

    Attributes:
        features: Number of output maps.
        kernel_size: Height and width of the filters.
        copies: k. At 1 this is an ordinary convolution.
        pool: Side of the non-overlapping windows whose maximum is returned. It is part of the layer
            because convolving and pooling are faster together.
        kernel_init: Draws each copy, before they are made orthogonal.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
        dtype: What it computes in; by default its input's, if that is floating point. The weights
            stay float32.
        use_bias: Whether it has a `bias`.
        strides: The step between outputs, or a pair for down and across, as in `flax.linen.Conv`.
    """

    features: int
    kernel_size: tuple[int, int]
    copies: int = 1
    pool: int = 1
    kernel_init: Initializer = CONV_INIT
    convolution: str = "auto"
    dtype: DTypeLike | None = None
    use_bias: bool = True
    strides: Strides = 1

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(N, H, W, C) to (N, H', W', features), by one copy or averaged weights.

        H' is H / stride rounded up, and then divided by `pool` and rounded down.
        """
        return self._convolve(x, take_weights(self._weights(x.shape[-1]), copy))

    def each(self, x: jax.Array) -> jax.Array:
        """The output of every copy, stacked on a new first axis."""
        return jax.vmap(self._convolve, in_axes=(None, 0))(x, self._weights(x.shape[-1]))

    @nn.compact
    def _weights(self, channels: int) -> Weights:
        shape = filters_shape(self.kernel_size, channels, self.features)
        return declare_weights(self, self.kernel_init, self.copies, shape, self.use_bias)

    @nn.nowrap
    def _convolve(self, x: jax.Array, weights: Weights) -> jax.Array:
        return conv(x, weights, self.pool, self.convolution, self.dtype, self.strides)
