"""Which operators of an int8 export compute in int8, and which stay in float."""

import numpy as np

from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, Node, Readers, rewritten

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
            return node.having(int8=int8)
        given = all(x["int8"] for x in node.inputs if x.op != "constant")
        return node.having(int8=int8 and given and _is_sound(node))

    return rewritten(graph, rule)


def _is_sound(node: Node) -> bool:
    if len(node.shape) > 4:
        return False
    if node.op == "mean":
        return len(node.shape) == 4 and set(node["axes"]) == {1, 2}
    if node.op == "pad":
        return node["value"] in (0, -np.inf)
    return node.op in _SOUND
