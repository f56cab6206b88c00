"""Reading a classifier's parameter tree by layer name."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from multiverse_jax.losses import mean_abs_cosine, orthogonality_penalty
from multiverse_jax.models.classifier import Classifier
from multiverse_jax.models.trunk import ABOVE_TRUNK, CopyPath, Params


def layer_kernel(model: Classifier, params: Params, layer: str) -> jax.Array:
    """A layer's kernel as (k, ..., outputs). An untied stack's depths count as further outputs."""
    kernel = _layer(params, layer)["kernel"]
    if layer in model.trunk.stacked_layers:
        return jnp.moveaxis(kernel, 0, -2).reshape(*kernel.shape[1:-1], -1)
    return kernel


def kernels_in_order(model: Classifier, params: Params) -> list[jax.Array] | None:
    """The kernels that an image passes through, from the input up; a tied one at every depth.

    None if the trunk does not say.
    """
    below = model.trunk.kernels_in_order(params.get("trunk", {}))
    return below and below + [params[name]["kernel"] for name in ABOVE_TRUNK if name in params]


def total_penalty(model: Classifier, params: Params, path: CopyPath) -> jax.Array:
    """The orthogonality penalty summed over the layers that `path` names."""
    terms = [orthogonality_penalty(layer_kernel(model, params, name), path[name]) for name in path]
    return jnp.stack(terms).sum()


def largest_cosine(model: Classifier, params: Params) -> jax.Array:
    """The mean |cosine| between copies, in the layer where they are closest to merging."""
    cosines = [mean_abs_cosine(layer_kernel(model, params, name)) for name in model.copies]
    return jnp.stack(cosines).max()


def count_params(params: Params, copies: Mapping[str, int]) -> int:
    """The number of parameters as deployed, with one copy of each layer."""
    spare = sum(_size(_layer(params, name)) // k * (k - 1) for name, k in copies.items())
    return _size(params) - spare


def _layer(params: Params, name: str) -> Params:
    return params[name] if name in ABOVE_TRUNK else params["trunk"][name]


def _size(params: Params) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
