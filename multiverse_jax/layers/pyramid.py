"""One kernel applied at several resolutions, with a scan for each."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax

from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.copies import Copy
from multiverse_jax.layers.functions import UNROLLED, Weights, conv, take_weights
from multiverse_jax.layers.initializers import UNDER_BATCH_NORM
from multiverse_jax.layers.multiverse import declare_weights
from multiverse_jax.layers.pooling import max_pool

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
