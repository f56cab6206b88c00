"""From a function of images to a small graph: trace it, name its activations, fold its scales."""

from collections.abc import Callable, Mapping

import jax
import numpy as np

from multiverse_jax.exporting.graph import Graph
from multiverse_jax.exporting.lowering.activations import with_named_activations
from multiverse_jax.exporting.lowering.folding import folded
from multiverse_jax.exporting.lowering.tracing import traced


def lower(
    function: Callable[[jax.Array], Mapping[str, jax.Array]], image_shape: tuple[int, ...]
) -> Graph:
    """The graph of a function from uint8 images (N, *image_shape) to named arrays (N, ...)."""

    def trace(batch: object) -> Graph:
        images = jax.ShapeDtypeStruct((batch, *image_shape), np.uint8)
        program, outputs = jax.make_jaxpr(function, return_shape=True)(images)
        return dict(zip(outputs, traced(program), strict=True))

    try:
        # This package's layers take their plain paths where the size of the batch is symbolic.
        graph = trace(*jax.export.symbolic_shape("batch"))
    except (TypeError, jax.errors.InconclusiveDimensionOperation):
        # A trunk that asks for `len(images)` needs a number. Any but 1 shows where the batch is.
        graph = trace(3)
    return folded(with_named_activations(graph))
