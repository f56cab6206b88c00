"""The scale and zero point of every int8 value: real = scale × (whole − zero point)."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from multiverse_jax.exporting.graph import Graph, Node, ordered

# The lowest and the highest value that each node gave.
Ranges = Mapping[Node, tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class Scale:
    step: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Scale":
        """Zero is always among its values, since padding and ReLUs must give it exactly."""
        low, high = min(low, 0), max(high, 0)
        step = float(np.float32((high - low) / 255)) or 1.0
        return cls(step, round(-128 - low / step))

    def whole(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.round(values / self.step) + self.zero_point, -128, 127).astype(np.int8)


PIXELS, SIGNED_PIXELS = Scale(1, 0), Scale(1, -128)
# TFLite prescribes those of the two activations.
_FIXED = {"input": SIGNED_PIXELS, "sigmoid": Scale(1 / 256, -128), "tanh": Scale(1 / 128, 0)}
_AS_THEIR_INPUT = ("max_pool", "average_pool", "pad", "reshape", "slice")


def is_scaled(node: Node) -> bool:
    """Whether its scale comes from its range."""
    return node.op not in (*_FIXED, *_AS_THEIR_INPUT)


def scales_of(graph: Graph, ranges: Ranges) -> dict[Node, Scale]:
    scales: dict[Node, Scale] = {}
    for node in ordered(graph):
        if not node["int8"]:
            continue
        if node.op in _FIXED:
            scales[node] = _FIXED[node.op]
        elif node.op in _AS_THEIR_INPUT:
            scales[node] = scales[node.inputs[0]]
        elif node.op == "constant":
            scales[node] = Scale.covering(node["value"].min(), node["value"].max())
        else:
            scales[node] = Scale.covering(*ranges[node])
        if node.op == "concatenate":
            scales |= dict.fromkeys(node.inputs, scales[node])
    return scales


def filter_steps(node: Node, scales: Mapping[Node, Scale]) -> np.ndarray:
    """A kernel's scale for each filter, raised where 32 bits could not hold the sums or biases.

    Such a filter's output is its bias, before and after.
    """
    reach = np.maximum(np.abs(node["bias"]), scales[node].step)
    least = reach / scales[node.inputs[0]].step / 2**30
    return np.maximum(node["scale"], least).astype(np.float32)
