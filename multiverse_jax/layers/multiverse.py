"""Dense and convolution layers with k orthogonal copies of their weights (Littwin and Wolf)."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer

from multiverse_jax.errors import UserError
from multiverse_jax.layers import convolution
from multiverse_jax.layers.copies import Copy, orthogonal_copies, take_copy


def declare_weights(
    module: nn.Module, initializer: Initializer, copies: int, shape: tuple[int, ...]
) -> tuple[jax.Array, jax.Array]:
    """The parameters `kernel` (k, *shape) and `bias` (k, outputs) that every layer here has."""
    kernel = module.param("kernel", orthogonal_copies, initializer, copies, shape)
    bias = module.param("bias", nn.initializers.zeros, (copies, shape[-1]), jnp.float32)
    return kernel, bias


class MultiverseDense(nn.Module):
    """A dense layer with `copies` kernels that start column-wise orthogonal.

    Add `orthogonality_penalty` of its `kernel` to the loss to keep them so. It computes in the
    dtype of its input if that is floating point.

    Attributes:
        features: Number of outputs.
        copies: k. At 1 this is an ordinary dense layer.
        kernel_init: Draws each copy, before they are made orthogonal.
    """

    features: int
    copies: int = 1
    kernel_init: Initializer = nn.initializers.lecun_normal()

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(..., inputs) to (..., features), by one copy or, by default, by averaged weights."""
        kernel, bias = self._weights(x.shape[-1])
        return _affine(x, take_copy(kernel, copy), take_copy(bias, copy))

    def each(self, x: jax.Array) -> jax.Array:
        """(..., inputs) to (k, ..., features): the output of every copy."""
        return jax.vmap(_affine, in_axes=(None, 0, 0))(x, *self._weights(x.shape[-1]))

    @nn.compact
    def _weights(self, inputs: int) -> tuple[jax.Array, jax.Array]:
        return declare_weights(self, self.kernel_init, self.copies, (inputs, self.features))


class MultiverseConv(nn.Module):
    """A "same" convolution of stride 1 with `copies` kernels whose filters start orthogonal.

    It computes in the dtype of its input if that is floating point.

    Attributes:
        features: Number of output maps.
        kernel_size: Height and width of the filters.
        copies: k. At 1 this is an ordinary convolution.
        pool: Side of the non-overlapping windows whose maximum is returned. It is part of the layer
            because convolving and pooling are faster together.
        kernel_init: Draws each copy, before they are made orthogonal.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
    """

    features: int
    kernel_size: tuple[int, int]
    copies: int = 1
    pool: int = 1
    kernel_init: Initializer = nn.initializers.he_normal()
    convolution: str = "auto"

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(N, H, W, C) to (N, H // pool, W // pool, features), by one copy or averaged weights."""
        kernel, bias = self._weights(x.shape[-1])
        return self._convolve(x, take_copy(kernel, copy), take_copy(bias, copy))

    def each(self, x: jax.Array) -> jax.Array:
        """The output of every copy, stacked on a new first axis."""
        return jax.vmap(self._convolve, in_axes=(None, 0, 0))(x, *self._weights(x.shape[-1]))

    @nn.compact
    def _weights(self, channels: int) -> tuple[jax.Array, jax.Array]:
        if not isinstance(self.kernel_size, Sequence) or len(self.kernel_size) != 2:
            raise UserError(f"kernel_size must be a pair, such as (3, 3), not {self.kernel_size}.")
        shape = (*self.kernel_size, channels, self.features)
        return declare_weights(self, self.kernel_init, self.copies, shape)

    @nn.nowrap
    def _convolve(self, x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
        if x.ndim != 4:
            raise UserError(f"MultiverseConv takes a batch (N, H, W, C), not the shape {x.shape}.")
        x = _floating(x)
        maps = convolution.convolve(x, kernel.astype(x.dtype), self.pool, self.convolution)
        return maps + bias.astype(x.dtype)


def _affine(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    x = _floating(x)
    return x @ kernel.astype(x.dtype) + jax.lax.broadcast_to_rank(bias.astype(x.dtype), x.ndim)


def _floating(x: jax.Array) -> jax.Array:
    return jnp.asarray(x, jnp.result_type(x, float))
