"""The stack of Eigen et al.: L convolutions and rectifications of one size, tied or untied."""

import flax.linen as nn
import jax
from jax.nn.initializers import Initializer

from multiverse_jax.layers.copies import Copy, identity
from multiverse_jax.layers.multiverse import MultiverseConv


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
    """Applies Z ← max(0, b + W * Z) `layers` times to (N, H, W, M), inside a compact method.

    Tied, the kernel under `name` has shape (k, 3, 3, M, M); untied, (L, k, 3, 3, M, M). All depths
    use the same `copy`.
    """
    layer = MultiverseConv(
        x.shape[-1], (3, 3), copies, kernel_init=kernel_init, convolution=convolution, name=name
    )
    sharing = {"variable_broadcast": "params"} if tied else {"variable_axes": {"params": 0}}
    scan = nn.scan(
        lambda layer, z, _: (nn.relu(layer(z, copy)), None),
        split_rngs={"params": not tied},
        length=layers,
        # On a CPU, the gradient of a convolution is 40 times slower inside an XLA loop.
        # 0 unrolls it whole; `layers` would leave a loop around a single layer.
        unroll=0,
        **sharing,
    )
    return scan(layer, x, None)[0]
