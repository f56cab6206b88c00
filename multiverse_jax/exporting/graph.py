"""The small graph of ordinary operators that ONNX, TFLite and C files are written from.

Maps have their channels last. Every shape starts with a 1 that stands for the batch, and no
operator mixes the images of a batch.

    input                                   pixels from 0 to 255
    constant                                value
    conv                                    kernel (height, width, inputs, outputs), scale, bias,
                                            strides, padding, dilation, groups
    dense                                   kernel (inputs, outputs), scale, bias
    affine                                  scale, bias: one number, or one for each channel
    max_pool, average_pool                  window, strides, padding (an average counts it as zeros)
    sum, mean, largest                      axes, which are kept with a size of 1
    reshape
    pad, slice, concatenate                 padding and value; starts, limits and strides; axis
    add, sub, mul, div, maximum, minimum    their inputs have one rank, and sizes of 1 stretch
    relu, relu6, leaky_relu (slope), hard_sigmoid, hard_swish, gelu, sigmoid, tanh, softmax
    square, sqrt, rsqrt, exp, erf

A `conv` or `dense` gives (input * kernel) × scale + bias, so that steps with different batch norms
can keep one kernel. On the way to int8 it may gain `input_means` and `in_float`, and any
node may gain `seen`, which is its range (see `ranges`).
"""

import collections
import dataclasses
import graphlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.storage import digest_arrays

WITH_KERNEL = ("conv", "dense")


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An operator, and the value that it gives."""

    op: str
    inputs: tuple["Node", ...] = dataclasses.field(repr=False)
    shape: tuple[int, ...]
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def then(self, op: str, *others: "Node", **attributes: Any) -> "Node":
        """An operator that works on each value, of this node and of any others."""
        shape = np.broadcast_shapes(self.shape, *(other.shape for other in others))
        return Node(op, (self, *others), shape, attributes)

    def on(self, *inputs: "Node") -> "Node":
        return dataclasses.replace(self, inputs=inputs)

    def having(self, **attributes: Any) -> "Node":
        return dataclasses.replace(self, attributes={**self.attributes, **attributes})

    def seen_times(self, factors: ArrayLike) -> dict[str, np.ndarray]:
        """Its attribute `seen`, if it has one, as that is when its maps are multiplied."""
        if "seen" not in self.attributes:
            return {}
        seen = self["seen"] * factors
        return {"seen": np.vstack([np.sort(seen[:2], axis=0), seen[2]])}

    def reshaped(self, shape: Iterable[int]) -> "Node":
        x = self.inputs[0] if self.op == "reshape" else self
        return x if (shape := tuple(shape)) == x.shape else Node("reshape", (x,), shape)

    def affine(self, scale: ArrayLike = 1, bias: ArrayLike = 0) -> "Node":
        scale, bias = np.broadcast_arrays(*(np.ravel(x).astype(np.float64) for x in (scale, bias)))
        if (scale == 1).all() and not bias.any():
            return self
        return self.then("affine", scale=scale, bias=bias)

    def padded(self, padding: Iterable[tuple[int, int]], value: float) -> "Node":
        padding = tuple(padding)
        shape = tuple(size + sum(ends) for size, ends in zip(self.shape, padding, strict=True))
        attributes = {"padding": padding, "value": value}
        return self if shape == self.shape else Node("pad", (self,), shape, attributes)


# The outputs by name, in their order.
Graph = dict[str, Node]
# For each node, how many operators and outputs read it.
Readers = collections.Counter[Node]
# Gives a node's replacement, or None to keep it.
Rule = Callable[[Node, Readers], Node | None]


def constant(value: ArrayLike, rank: int) -> Node:
    array = np.array(value, np.float32, ndmin=rank)
    return Node("constant", (), array.shape, {"value": array})


def ordered(graph: Graph) -> list[Node]:
    """Every node that the outputs need, each after its inputs."""
    inputs, waiting = {}, list(graph.values())
    while waiting:
        if (node := waiting.pop()) not in inputs:
            inputs[node] = node.inputs
            waiting += node.inputs
    return list(graphlib.TopologicalSorter(inputs).static_order())


def rewritten(graph: Graph, rule: Rule) -> Graph:
    """Applies a rule to every node once, from the input up. A replacement keeps the range."""
    nodes = ordered(graph)
    before = Readers([*graph.values(), *(x for node in nodes for x in node.inputs)])
    readers, new = Readers(), dict[Node, Node]()
    for node in nodes:
        inputs = tuple(new[x] for x in node.inputs)
        current = node if inputs == node.inputs else node.on(*inputs)
        new[node] = rule(current, readers) or current
        if new[node] is not current and "seen" in node.attributes:
            new[node] = new[node].having(seen=node["seen"])
        readers[new[node]] += before[node]
    return {name: new[node] for name, node in graph.items()}


def fused(graph: Graph) -> Graph:
    """With each ReLU that a runtime does as part of the operator before it as its `activation`."""

    def rule(node: Node, readers: Readers) -> Node | None:
        if node.op not in ("relu", "relu6") or readers[x := node.inputs[0]] != 1:
            return None
        can_fuse = x.op in (*WITH_KERNEL, "add", "mul") and "activation" not in x.attributes
        return x.having(activation=node.op) if can_fuse else None

    return rewritten(graph, rule)


def content_key(array: np.ndarray) -> str:
    """The same for equal arrays, which is how a tied kernel is recognised and stored once."""
    return digest_arrays({"": array})[:16]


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
