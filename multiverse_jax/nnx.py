"""The multiverse layers and the recursive stack as Flax NNX modules.

Each has the arguments, the weights and the results of the linen module of the same name. As is
usual in NNX, it is also given the width of its input, first, and `rngs`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from multiverse_jax.layers import multiverse, recursive
from multiverse_jax.layers.initializers import identity, orthogonal_copies
from multiverse_jax.layers.multiverse import Copy, Strides, Weights, take_weights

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
    """Applies one block `layers` times. Tied, `layers` may be set to another depth at any time.

    The default block is Z ← max(0, b + W * Z) on maps (N, H, W, features), with 3×3 filters. Tied,
    its `kernel` has the shape (k, 3, 3, M, M). Untied, the shape is (L, k, 3, 3, M, M).

    A `block` of your own is made as `block(features, rngs=rngs)`. If it is tied, each of its
    `nnx.BatchStat`s gets a first axis for the steps.

    >>> stack = RecursiveStack(5, layers=3, block=nnx.BatchNorm, rngs=nnx.Rngs(0))
    >>> stack.blocks[0].scale.shape, stack.blocks[0].mean.shape
    ((5,), (3, 5))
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
        block: Callable[..., nnx.Module] | None = None,
        inject: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        self.layers, self.tied, self.inject = layers, tied, inject
        if block:
            recursive.check_block(
                block,
                nnx.Module,
                copies=copies,
                kernel_init=kernel_init,
                convolution=convolution,
                dtype=dtype,
                use_bias=use_bias,
            )
            count = 1 if tied else layers
            self.blocks = nnx.List([block(features, rngs=rngs) for _ in range(count)])
            if tied:
                statistics = nnx.state(self.blocks, nnx.BatchStat)
                by_step = jax.tree.map(partial(recursive.for_each_step, layers), statistics)
                nnx.update(self.blocks, by_step)
            return

        def draw(key: jax.Array) -> jax.Array:
            return orthogonal_copies(key, kernel_init, copies, (3, 3, features, features))

        key = rngs.params()
        kernel = draw(key) if tied else jax.vmap(draw)(jax.random.split(key, layers))
        super().__init__(kernel, (copies,) if tied else (layers, copies), dtype, use_bias)
        self.convolution = convolution

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """The last step's output. Each step is called as `block(z, *args, **kwargs)`.

        The default block takes a `copy`, and without one uses averaged weights.
        """
        if hasattr(self, "blocks") or self.inject:
            return self.each_step(x, *args, **kwargs)[-1]
        return self._scan(x, *args, **kwargs)

    def each_step(self, x: Any, *args: Any, **kwargs: Any) -> list[Any]:
        """The output of every step, from the first to the last."""
        if not hasattr(self, "blocks"):
            return recursive.convolution_steps(self, self._weights(), x, *args, **kwargs)

        def step(index: int, z: Any) -> Any:
            if not self.tied:
                return self.blocks[index](z, *args, **kwargs)
            return _in_step(index, self.blocks[0], z, *args, **kwargs)

        return recursive.take_steps(step, x, self.layers, self.inject)

    def _scan(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        weights = self._weights()

        def step(z: jax.Array, own: Weights | None) -> tuple[jax.Array, None]:
            chosen = take_weights(own or weights, copy)
            return recursive.stack_step(z, chosen, self.convolution), None

        x, by_depth = multiverse.floating(x, self.dtype), None if self.tied else weights
        return jax.lax.scan(step, x, by_depth, self.layers, unroll=recursive.UNROLLED)[0]


def _in_step(index: int, block: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a twin of a tied block, which shares all its variables but has one step's statistics.

    The block changes only if the twin does, so a jitted prediction may still close over it.
    """
    graph, stored, shared = nnx.split(block, nnx.BatchStat, ...)  # type: ignore[misc]
    rows = jax.tree.map(partial(recursive.statistics_at, index), stored)
    before = jax.tree.leaves(rows)
    twin = nnx.merge(graph, rows, shared)
    output = twin(*args, **kwargs)
    rows, others = nnx.state(twin, nnx.BatchStat, ...)
    if any(map(operator.is_not, before, jax.tree.leaves(rows))):
        nnx.update(block, jax.tree.map(partial(recursive.with_statistics_at, index), stored, rows))
    # What the twin has sown for the first time.
    nnx.update(block, nnx.statelib.diff(others, shared))
    return output
