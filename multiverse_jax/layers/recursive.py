"""Applying one layer many times: at one resolution, as Eigen et al. do, or at several."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from multiverse_jax.errors import UserError
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.initializers import UNDER_BATCH_NORM, identity
from multiverse_jax.layers.multiverse import (
    Copy,
    Weights,
    conv,
    declare_weights,
    floating,
    take_weights,
)
from multiverse_jax.layers.pooling import max_pool

# On a CPU, the gradient of a convolution is 40 times slower inside an XLA loop. A scan's `unroll`
# of 0 unrolls it whole, where its length would leave a loop around a single layer.
UNROLLED = 0


def stack_step(z: jax.Array, weights: Weights, convolution: str) -> jax.Array:
    """Z ← max(0, b + W * Z), by the weights of one copy."""
    return jax.nn.relu(conv(z, weights, convolution=convolution))


def take_steps(step: Callable[[int, Any], Any], x: Any, layers: int, inject: bool) -> list[Any]:
    """The outputs of `step(index, z)`, each of which is given the one before, plus x to `inject`.

    A scan would be unrolled anyway. Unlike one, this loop lets a step change the dtype, and draw
    and sow as any module does, and its outputs can be exported.
    """
    if layers < 1:
        raise UserError(f"A recursive stack needs at least 1 layer, not {layers}.")
    outputs = [step(0, x)]
    for index in range(1, layers):
        z = outputs[-1]
        if inject and z.shape != x.shape:
            raise UserError(
                f"To inject the input, a step must keep its shape, but {x.shape} became {z.shape}."
            )
        outputs.append(step(index, z + x if inject else z))
    return outputs


def convolution_steps(
    stack: Any, weights: Weights, x: jax.Array, copy: Copy = None
) -> list[jax.Array]:
    """The output of every step of a linen or NNX stack that has the default block."""

    def step(index: int, z: jax.Array) -> jax.Array:
        own = weights if stack.tied else jax.tree.map(itemgetter(index), weights)
        return stack_step(z, take_weights(own, copy), stack.convolution)

    if not stack.tied and (depth := len(weights[0])) != stack.layers:
        raise UserError(f"This untied stack has weights for {depth} layers, not {stack.layers}.")
    return take_steps(step, floating(x, stack.dtype), stack.layers, stack.inject)


def check_block(block: Any, module_class: type, **options: Any) -> None:
    """`options` are those of the convolution that the block replaces."""
    if isinstance(block, module_class):
        raise UserError(
            f"The stack makes its own blocks, so give it the class {type(block).__name__}, or a "
            "function that makes one, and not an instance."
        )
    for name, value in options.items():
        if value != getattr(RecursiveStack, name):
            raise UserError(f"A stack with a block has no use for {name}. Set that in the block.")


def statistics_at(index: int, by_step: jax.Array) -> jax.Array:
    """A tied block's running statistic for one step. Steps beyond the last row share that row."""
    return by_step[min(index, len(by_step) - 1)]


def with_statistics_at(index: int, by_step: jax.Array, row: jax.Array) -> jax.Array:
    return jnp.asarray(by_step).at[min(index, len(by_step) - 1)].set(row.astype(by_step.dtype))


def for_each_step(layers: int, statistic: jax.Array) -> jax.Array:
    return jnp.broadcast_to(statistic, (layers, *jnp.shape(statistic)))


class RecursiveStack(nn.Module):
    """Applies one block `layers` times. Tied, its weights serve at any depth.

    The default block is Z ← max(0, b + W * Z) on maps (N, H, W, M), with 3×3 filters. Tied, its
    `kernel` has the shape (k, 3, 3, M, M). Untied, the shape is (L, k, 3, 3, M, M). The arguments
    from `copies` to `use_bias` are those of that block.

    Attributes:
        layers: L.
        tied: Whether all depths share their weights.
        copies: k. All depths use the same copy.
        kernel_init: By default the identity, with which a stack of any depth starts by passing
            rectified maps on.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
        dtype: What it computes in; by default its input's, if that is floating point. The weights
            stay float32.
        use_bias: Whether it has a `bias`.
        block: The class of a block of your own, or a function without arguments that makes one.
            A tied block's `batch_stats` get a first axis for the steps, since each step sees maps
            of another mean and scale.
        inject: Whether the stack's input is added to that of every step after the first.

    >>> stack, x = RecursiveStack(3, block=lambda: nn.Dense(5), inject=True), jnp.ones((2, 5))
    >>> variables = stack.init(jax.random.key(0), x)
    >>> [z.shape for z in stack.apply(variables, x, method="each_step")]
    [(2, 5), (2, 5), (2, 5)]
    """

    layers: int
    tied: bool = True
    copies: int = 1
    kernel_init: Initializer = identity
    convolution: str = "auto"
    dtype: DTypeLike | None = None
    use_bias: bool = True
    block: Callable[[], Any] | None = None
    inject: bool = False

    def setup(self) -> None:
        if self.block:
            names = "copies", "kernel_init", "convolution", "dtype", "use_bias"
            check_block(self.block, nn.Module, **{name: getattr(self, name) for name in names})
            self.blocks = [self.block() for _ in range(1 if self.tied else self.layers)]

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """The last step's output. Each step is called as `block(z, *args, **kwargs)`.

        The default block takes a `copy`, and without one uses averaged weights.
        """
        if self.block or self.inject:
            return self.each_step(x, *args, **kwargs)[-1]
        return self._scan(x, *args, **kwargs)

    def each_step(self, x: Any, *args: Any, **kwargs: Any) -> list[Any]:
        """The output of every step, from the first to the last."""
        if not self.block:
            return convolution_steps(self, self._weights(x), x, *args, **kwargs)

        def step(index: int, z: Any) -> Any:
            if not self.tied:
                return self.blocks[index](z, *args, **kwargs)
            return self._in_step(index, lambda stack: stack.blocks[0](z, *args, **kwargs))

        return take_steps(step, x, self.layers, self.inject)

    @nn.nowrap
    def _in_step(self, index: int, function: Callable[[Any], Any]) -> Any:
        """`function(self)`, which sees and changes only one step's statistics."""
        stored = {}

        def read(by_step: Any) -> Any:
            stored.update(by_step)
            return jax.tree.map(partial(statistics_at, index), by_step)

        def write(rows: Any) -> Any:
            if jax.tree.leaves(stored) and rows:
                return jax.tree.map(partial(with_statistics_at, index), stored, rows)
            return jax.tree.map(partial(for_each_step, self.layers), rows)

        return nn.map_variables(function, "batch_stats", read, write, mutable=True)(self)

    @nn.nowrap
    def _weights(self, x: jax.Array) -> Weights:
        """Those of the default block, which its scan declares."""
        if not self.has_variable("params", "kernel"):
            self._scan(x)
        return self.get_variable("params", "kernel"), self.get_variable("params", "bias")

    @nn.compact
    def _scan(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        def step(module: nn.Module, z: jax.Array, _: None) -> tuple[jax.Array, None]:
            shape = 3, 3, z.shape[-1], z.shape[-1]
            weights = declare_weights(module, self.kernel_init, self.copies, shape, self.use_bias)
            return stack_step(z, take_weights(weights, copy), self.convolution), None

        scan = nn.scan(
            step,
            variable_broadcast="params" if self.tied else False,
            variable_axes={} if self.tied else {"params": 0},
            split_rngs={"params": not self.tied},
            length=self.layers,
            unroll=UNROLLED,
        )
        return scan(self, floating(x, self.dtype), None)[0]


_OWN_VARIABLES: dict[str, Any] = {
    "variable_axes": {"params": 0, "batch_stats": 0},
    "split_rngs": {"params": True},
}


class _Kernel(nn.Module):
    """Held outside the scans, since each of them also has parameters for every depth."""

    maps: int
    copies: int

    @nn.compact
    def __call__(self) -> Weights:
        shape = 3, 3, self.maps, self.maps
        return declare_weights(self, UNDER_BATCH_NORM, self.copies, shape)


class Step(nn.Module):
    """Z ← max(0, Z + norm(b + W * Z)), with its own batch norm and a given kernel."""

    residual: bool
    normalize: bool
    copies: int
    convolution: str
    train: bool

    @nn.compact
    def __call__(self, z: jax.Array, weights: Weights, copy: Copy) -> tuple[jax.Array, None]:
        change = conv(z, take_weights(weights, copy), convolution=self.convolution)
        if self.normalize:
            change = BatchNorm(self.copies, name="norm")(change, self.train, copy)
        return rectify(z + change if self.residual else change, self.convolution), None


def pyramid_stack(
    z: jax.Array,
    steps: Sequence[int],
    *,
    tied: bool,
    name: str,
    copies: int,
    copy: Copy,
    **step_fields: Any,
) -> jax.Array:
    """Takes `steps[i]` steps at each resolution and halves the maps between, in a compact method.

    The kernel under `name` has the shapes of a `RecursiveStack`'s, with L the sum of `steps`.
    """
    untied = nn.vmap(_Kernel, in_axes=None, axis_size=sum(steps), **_OWN_VARIABLES)
    kernel = (_Kernel if tied else untied)(z.shape[-1], copies, name=name)
    weights, first = kernel(), 0
    for stage, count in enumerate(steps, start=1):
        z = max_pool(z, 2, 2) if stage > 1 else z
        own = weights if tied else jax.tree.map(itemgetter(slice(first, first + count)), weights)
        in_axes = nn.broadcast if tied else 0, nn.broadcast
        scan = nn.scan(Step, in_axes=in_axes, length=count, unroll=UNROLLED, **_OWN_VARIABLES)
        run = scan(copies=copies, name=f"{name}_stage{stage}", **step_fields)
        z, _ = run(z, own, copy)
        first += count
    return z
