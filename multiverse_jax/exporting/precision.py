"""Which operators of an int8 export compute in int8, and which stay in float."""

import itertools
import math

import numpy as np

from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, Node, Readers, ordered, rewritten
from multiverse_jax.exporting.kernels import is_float, tied_layers

# Eight bits suit these. They do not suit squares, roots, quotients and differences from a mean,
# whose small values matter as much as their large ones.
_SOUND = (
    *("affine", "add", "mul", "max_pool", "average_pool", "reshape", "slice", "concatenate"),
    *("relu", "relu6", "leaky_relu", "hard_swish", "hard_sigmoid", "sigmoid", "tanh"),
)


def marked(graph: Graph, int8: bool) -> Graph:
    """With the attribute `int8` on every node. What turns to float stays so until a kernel."""

    def rule(node: Node, readers: Readers) -> Node:
        if node.op in (*WITH_KERNEL, "input"):
            return node.having(int8=int8 and not is_float(node))
        given = all(x["int8"] for x in node.inputs if x.op != "constant")
        return node.having(int8=int8 and given and _is_sound(node))

    return rewritten(graph, rule)


def with_float_start(graph: Graph) -> tuple[Graph, int]:
    """With the layers on the two largest sizes of maps kept in float, and their number.

    Early maps are often faint everywhere but at a few edges, so that no 256 levels suit them. The
    float part ends before any tied kernel, which would be stored twice, and before the last layer.
    """
    layers, tied = [node for node in ordered(graph) if node.op in WITH_KERNEL], tied_layers(graph)
    areas = {layer: math.prod(layer.shape[1:-1]) for layer in layers}
    least = max(2, sorted(set(areas.values()))[-2:][0])
    early = list(itertools.takewhile(lambda layer: layer not in tied, layers[:-1]))
    while early and areas[early[-1]] < least:
        early.pop()
    new: dict[Node, Node] = {}
    for node in ordered(graph):
        moved = node.on(*(new[x] for x in node.inputs))
        new[node] = moved.having(in_float=True) if node in early else moved
    return {name: new[node] for name, node in graph.items()}, len(early)


def _is_sound(node: Node) -> bool:
    if len(node.shape) > 4:
        return False
    if node.op == "mean":
        return len(node.shape) == 4 and set(node["axes"]) == {1, 2}
    if node.op == "pad":
        return node["value"] in (0, -np.inf)
    return node.op in _SOUND
