"""From a function of images to a small graph: trace it, name its activations, fold its scales."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from multiverse_jax.exporting.graph import Graph
from multiverse_jax.exporting.lowering.activations import with_named_activations
from multiverse_jax.exporting.lowering.folding import folded
from multiverse_jax.exporting.lowering.tracing import BATCH, traced


def lower(
    function: Callable[..., Mapping[str, jax.Array]], image_shape: tuple[int, ...], *weights: Any
) -> Graph:
    """The graph of a function from uint8 images (N, *image_shape) to named arrays (N, ...).

    `weights` are its further arguments. JAX would compute on those that it closes over.
    """
    images = jax.ShapeDtypeStruct((BATCH, *image_shape), np.uint8)
    program, outputs = jax.make_jaxpr(function, return_shape=True)(images, *weights)
    nodes = traced(program, [np.asarray(array) for array in jax.tree.leaves(weights)])
    return folded(with_named_activations(dict(zip(outputs, nodes, strict=True))))
