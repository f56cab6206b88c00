"""Applying one layer many times: at one resolution, as Eigen et al. do, or at several."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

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


class RecursiveStack(nn.Module):
    """Applies Z ← max(0, b + W * Z) `layers` times to maps (N, H, W, M), with 3×3 filters.

    Tied, its `kernel` has the shape (k, 3, 3, M, M), and so serves at any depth. Untied, the shape
    is (L, k, 3, 3, M, M).

    Attributes:
        layers: L.
        tied: Whether all depths share one kernel and bias.
        copies: k. All depths use the same copy.
        kernel_init: By default the identity, with which a stack of any depth starts by passing
            rectified maps on.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
        dtype: What it computes in; by default its input's, if that is floating point. The weights
            stay float32.
        use_bias: Whether it has a `bias`.
    """

    layers: int
    tied: bool = True
    copies: int = 1
    kernel_init: Initializer = identity
    convolution: str = "auto"
    dtype: DTypeLike | None = None
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        """Maps of the same shape, by one copy or, by default, by averaged weights."""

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


def recursive_stack(
    x: jax.Array,
    layers: int,
    *,
    tied: bool,
    name: str,
    copies: int = 1,
    copy: Copy = None,
    kernel_init: Initializer = identity,
    convolution: str = "auto",
) -> jax.Array:
    """A `RecursiveStack` under `name`, inside a compact method."""
    return RecursiveStack(layers, tied, copies, kernel_init, convolution, name=name)(x, copy)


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
