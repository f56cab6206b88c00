"""What one image costs an exported model."""

import math

from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, ordered


def multiply_adds(graph: Graph) -> int:
    """Those of the convolutions and dense layers."""
    layers = (node for node in ordered(graph) if node.op in WITH_KERNEL)
    return sum(math.prod(node.shape[:-1]) * node["kernel"].size for node in layers)


def working_memory(graph: Graph) -> int:
    """The most bytes of values that are needed at once, in a graph whose precision is marked."""
    nodes = [node for node in ordered(graph) if node.op != "constant"]
    needed, most = set(graph.values()), 0
    for node in reversed(nodes):
        needed.update(x for x in node.inputs if x.op != "constant")
        sizes = (math.prod(x.shape) * (1 if x["int8"] or x.op == "input" else 4) for x in needed)
        most = max(most, sum(sizes))
        needed.remove(node)
    return most
