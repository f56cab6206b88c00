"""What becomes of the scale that follows each kernel, so that a tied one is stored once."""

import collections
from collections.abc import Callable

import numpy as np

from multiverse_jax.exporting.graph import (
    WITH_KERNEL,
    Graph,
    Node,
    Readers,
    content_key,
    ordered,
    rewritten,
)

# A filter that a batch norm has all but switched off keeps this share of the strongest one's step.
# That adds less than the rounding of its output does, and leaves its bias room in 32 bits.
_FAINTEST_STEP = 1e-3


def for_float(graph: Graph) -> Graph:
    """With every scale at 1: it is in the kernel or, if that is tied, in an operator after it."""

    def apart(node: Node) -> Node:
        if (node["scale"] == 1).all():
            return node
        bare = node.having(scale=np.ones_like(node["scale"]), bias=np.zeros_like(node["bias"]))
        return bare.affine(node["scale"], node["bias"])

    return _each_kernel(graph, _scaled, apart)


def for_int8(graph: Graph, levels: int) -> Graph:
    """With kernels of whole numbers up to ±`levels`, and a positive scale for each filter.

    Every use of a tied kernel has the same numbers, and its own batch norm in the scales.
    """

    def rounded(node: Node, faintest: float = 1e-9) -> Node:
        kernel = node["kernel"]
        largest = np.abs(kernel).reshape(-1, kernel.shape[-1]).max(axis=0)
        whole = np.round(kernel / np.where(largest, largest, 1) * levels)
        steps = np.abs(node["scale"]) * largest / levels
        steps = np.maximum(steps, faintest * (steps.max() or 1e-6))
        sign = np.where(node["scale"] < 0, -1, 1)
        # Rounding moves the mean of each output, which the bias can move back.
        lost = kernel * np.abs(node["scale"]) - whole * steps
        lost *= by_weight(node, node.attributes.get("input_means", 0))
        bias = sign * node["bias"] + lost.reshape(-1, len(steps)).sum(axis=0)
        unsigned = node.having(kernel=whole, scale=steps, bias=bias, **node.seen_times(sign))
        return unsigned.affine(sign)

    def single(node: Node) -> Node:
        return _scaled(node) if is_float(node) else rounded(_scaled(node))

    return _each_kernel(graph, single, lambda node: rounded(node, _FAINTEST_STEP))


def is_float(layer: Node) -> bool:
    """Whether it was chosen to stay in float in an int8 export."""
    return layer.attributes.get("in_float", False)


def _scaled(node: Node) -> Node:
    kernel = (node["kernel"] * node["scale"]).astype(np.float32)
    return node.having(kernel=kernel, scale=np.ones_like(node["scale"]))


def _each_kernel(
    graph: Graph, if_single: Callable[[Node], Node], if_tied: Callable[[Node], Node]
) -> Graph:
    tied = {content_key(node["kernel"]) for node in tied_layers(graph)}

    def rule(node: Node, readers: Readers) -> Node | None:
        if node.op not in WITH_KERNEL:
            return None
        return if_tied(node) if content_key(node["kernel"]) in tied else if_single(node)

    return rewritten(graph, rule)


def tied_layers(graph: Graph) -> set[Node]:
    keys = {node: content_key(node["kernel"]) for node in ordered(graph) if node.op in WITH_KERNEL}
    uses = collections.Counter(keys.values())
    return {node for node, key in keys.items() if uses[key] > 1}


def by_weight(layer: Node, values: np.ndarray) -> np.ndarray:
    """From a value for each map of a layer's input, that of the map which each weight reads."""
    groups, (inputs, outputs) = layer.attributes.get("groups", 1), layer["kernel"].shape[-2:]
    each_group = np.broadcast_to(values, groups * inputs).reshape(groups, inputs)
    return np.repeat(each_group, outputs // groups, axis=0).T
