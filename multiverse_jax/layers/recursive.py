"""The stack of Eigen et al.: L convolutions and rectifications of one size, tied or untied."""

import flax.linen as nn
import jax
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from multiverse_jax.layers.copies import Copy, identity
from multiverse_jax.layers.functions import UNROLLED, floating, stack_step, take_weights
from multiverse_jax.layers.multiverse import declare_weights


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
