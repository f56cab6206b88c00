"""Dense and convolution layers with k orthogonal copies of their weights (Littwin and Wolf)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from multiverse_jax.layers import functions
from multiverse_jax.layers.copies import Copy, orthogonal_copies
from multiverse_jax.layers.functions import Strides, Weights, take_weights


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
    kernel_init: Initializer = functions.DENSE_INIT
    dtype: DTypeLike | None = None
    use_bias: bool = True

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(..., inputs) to (..., features), by one copy or, by default, by averaged weights."""
        return functions.dense(x, take_weights(self._weights(x.shape[-1]), copy), self.dtype)

    def each(self, x: jax.Array) -> jax.Array:
        """(..., inputs) to (k, ..., features): the output of every copy."""
        return jax.vmap(lambda one: functions.dense(x, one, self.dtype))(self._weights(x.shape[-1]))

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
    kernel_init: Initializer = functions.CONV_INIT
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
        shape = functions.filters_shape(self.kernel_size, channels, self.features)
        return declare_weights(self, self.kernel_init, self.copies, shape, self.use_bias)

    @nn.nowrap
    def _convolve(self, x: jax.Array, weights: Weights) -> jax.Array:
        return functions.conv(x, weights, self.pool, self.convolution, self.dtype, self.strides)
