"""The multiverse layers and the recursive stack as Flax NNX modules.

Each has the arguments, the weights and the results of the linen module of the same name. As is
usual in NNX, it is also given the width of its input, first, and `rngs`.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from multiverse_jax.layers import multiverse
from multiverse_jax.layers.initializers import identity, orthogonal_copies
from multiverse_jax.layers.multiverse import Copy, Strides, Weights, take_weights
from multiverse_jax.layers.recursive import UNROLLED, stack_step

__all__ = ["MultiverseConv", "MultiverseDense", "RecursiveStack"]


class _Layer(nnx.Module):
    """Holds a `kernel`, and a `bias` for each of its leading `axes` and outputs."""

    def __init__(
        self, kernel: jax.Array, axes: tuple[int, ...], dtype: DTypeLike | None, use_bias: bool
    ) -> None:
        self.kernel = nnx.Param(kernel)
        zeros = jnp.zeros((*axes, kernel.shape[-1]), kernel.dtype)
        self.bias = nnx.Param(zeros) if use_bias else nnx.data(None)
        self.dtype = dtype

    def _weights(self) -> Weights:
        return self.kernel[...], None if self.bias is None else self.bias[...]


class MultiverseDense(_Layer):
    """A dense layer with `copies` kernels that start column-wise orthogonal.

    Add `orthogonality_penalty(layer.kernel)` to the loss to keep them so.

    >>> layer = MultiverseDense(8, 10, copies=3, rngs=nnx.Rngs(0))
    >>> layer.kernel.shape, layer.each(jnp.ones((4, 8))).shape
    ((3, 8, 10), (3, 4, 10))
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        copies: int = 1,
        *,
        kernel_init: Initializer = multiverse.DENSE_INIT,
        dtype: DTypeLike | None = None,
        use_bias: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        kernel = orthogonal_copies(rngs.params(), kernel_init, copies, (in_features, out_features))
        super().__init__(kernel, (copies,), dtype, use_bias)

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(..., in_features) to (..., out_features), by one copy or by averaged weights."""
        return multiverse.dense(x, take_weights(self._weights(), copy), self.dtype)

    def each(self, x: jax.Array) -> jax.Array:
        """The output of every copy, stacked on a new first axis."""
        return jax.vmap(lambda one: multiverse.dense(x, one, self.dtype))(self._weights())


class MultiverseConv(_Layer):
    """A "same" convolution with `copies` kernels whose filters start orthogonal, and a max pool."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: tuple[int, int],
        copies: int = 1,
        *,
        pool: int = 1,
        kernel_init: Initializer = multiverse.CONV_INIT,
        convolution: str = "auto",
        dtype: DTypeLike | None = None,
        use_bias: bool = True,
        strides: Strides = 1,
        rngs: nnx.Rngs,
    ) -> None:
        shape = multiverse.filters_shape(kernel_size, in_features, out_features)
        kernel = orthogonal_copies(rngs.params(), kernel_init, copies, shape)
        super().__init__(kernel, (copies,), dtype, use_bias)
        self.pool, self.convolution, self.strides = pool, convolution, strides

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """(N, H, W, in_features) to (N, H', W', out_features), by one copy or averaged weights."""
        return self._convolve(x, take_weights(self._weights(), copy))

    def each(self, x: jax.Array) -> jax.Array:
        """The output of every copy, stacked on a new first axis."""
        return jax.vmap(self._convolve, in_axes=(None, 0))(x, self._weights())

    def _convolve(self, x: jax.Array, weights: Weights) -> jax.Array:
        return multiverse.conv(x, weights, self.pool, self.convolution, self.dtype, self.strides)


class RecursiveStack(_Layer):
    """Applies Z ← max(0, b + W * Z) `layers` times to maps (N, H, W, features), with 3×3 filters.

    Tied, its `kernel` has the shape (k, 3, 3, M, M), and `layers` may be set to another depth at
    any time. Untied, the shape is (L, k, 3, 3, M, M).
    """

    def __init__(
        self,
        features: int,
        layers: int,
        tied: bool = True,
        copies: int = 1,
        *,
        kernel_init: Initializer = identity,
        convolution: str = "auto",
        dtype: DTypeLike | None = None,
        use_bias: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        def draw(key: jax.Array) -> jax.Array:
            return orthogonal_copies(key, kernel_init, copies, (3, 3, features, features))

        key = rngs.params()
        kernel = draw(key) if tied else jax.vmap(draw)(jax.random.split(key, layers))
        super().__init__(kernel, (copies,) if tied else (layers, copies), dtype, use_bias)
        self.layers, self.tied, self.convolution = layers, tied, convolution

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """Maps of the same shape, by one copy at all depths or, by default, by averaged weights."""
        weights = self._weights()

        def step(z: jax.Array, own: Weights | None) -> tuple[jax.Array, None]:
            chosen = take_weights(own or weights, copy)
            return stack_step(z, chosen, self.convolution), None

        x, by_depth = multiverse.floating(x, self.dtype), None if self.tied else weights
        return jax.lax.scan(step, x, by_depth, self.layers, unroll=UNROLLED)[0]
