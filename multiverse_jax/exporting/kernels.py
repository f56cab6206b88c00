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
        return node.having(kernel=whole, scale=steps, bias=sign * node["bias"]).affine(sign)

    return _each_kernel(graph, lambda x: rounded(_scaled(x)), lambda x: rounded(x, _FAINTEST_STEP))


def _scaled(node: Node) -> Node:
    kernel = (node["kernel"] * node["scale"]).astype(np.float32)
    return node.having(kernel=kernel, scale=np.ones_like(node["scale"]))


def _each_kernel(
    graph: Graph, if_single: Callable[[Node], Node], if_tied: Callable[[Node], Node]
) -> Graph:
    kernels = [node["kernel"] for node in ordered(graph) if node.op in WITH_KERNEL]
    uses = collections.Counter(map(content_key, kernels))

    def rule(node: Node, readers: Readers) -> Node | None:
        if node.op not in WITH_KERNEL:
            return None
        return if_tied(node) if uses[content_key(node["kernel"])] > 1 else if_single(node)

    return rewritten(graph, rule)
