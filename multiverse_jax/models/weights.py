"""Reading a classifier's parameter tree by layer name."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from multiverse_jax.layers.copies import Copy
from multiverse_jax.losses import mean_abs_cosine, orthogonality_penalty
from multiverse_jax.models.trunk import ABOVE_TRUNK, Trunk

Params = Mapping[str, Any]


def layer_kernel(params: Params, layer: str) -> jax.Array:
    """A layer's kernel as (k, ..., outputs). An untied stack's depths count as further outputs."""
    kernel = (params if layer in params else params["trunk"])[layer]["kernel"]
    if kernel.ndim == 6:
        return jnp.moveaxis(kernel, 0, -2).reshape(*kernel.shape[1:-1], -1)
    return kernel


def kernels_in_order(params: Params, trunk: Trunk) -> list[jax.Array]:
    """The kernels that an image passes through, from the input up; a tied one at every depth."""
    top = [params[name]["kernel"] for name in ABOVE_TRUNK if name in params]
    return trunk.kernels_in_order(params["trunk"]) + top


def total_penalty(params: Params, path: Mapping[str, Copy]) -> jax.Array:
    """The orthogonality penalty summed over the layers that `path` names."""
    terms = [orthogonality_penalty(layer_kernel(params, name), copy) for name, copy in path.items()]
    return jnp.stack(terms).sum()


def largest_cosine(params: Params, copies: Mapping[str, int]) -> jax.Array:
    """The mean |cosine| between copies, in the layer where they are closest to merging."""
    return jnp.stack([mean_abs_cosine(layer_kernel(params, name)) for name in copies]).max()


def count_params(params: Params, copies: Mapping[str, int]) -> int:
    """The number of parameters as deployed, with one copy of each layer."""
    layers = {**params["trunk"], **{name: v for name, v in params.items() if name != "trunk"}}
    return sum(
        math.prod(leaf.shape) // copies.get(name, 1)
        for name, layer in layers.items()
        for leaf in jax.tree.leaves(layer)
    )
