"""Finding the activations that runtimes have an operator for.

They are recognised by the values that they give, since people and releases of JAX spell them in
many ways.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from multiverse_jax.exporting.graph import Graph, Node, Readers, ordered, rewritten
from multiverse_jax.exporting.lowering.primitives import CHOICES, refusal

_FAR = np.logspace(-12, 12, 49)
# It starts with −1, where a leaky ReLU shows its slope.
_PROBE = np.concatenate([[-1], np.linspace(-8, 8, 257), _FAR, -_FAR])
# The most operators from an activation's input to its output.
_DEPTH = 7

_NAMED: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x: x * special.ndtr(x),
}
_PARTS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "erf": special.erf,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "select_n": lambda which, no, yes: np.where(which, yes, no),
    "affine": lambda x, scale, bias: x * scale + bias,
    **_NAMED,
}


def with_named_activations(graph: Graph) -> Graph:
    graph = rewritten(graph, _named)
    for node in ordered(graph):
        if node.op in CHOICES:
            raise refusal(f"the comparison {node.op} (as `where`, ELU and softplus do)")
    return graph


def _named(node: Node, readers: Readers) -> Node | None:
    for x in reversed(dict.fromkeys(_sources(node, _DEPTH))):
        with np.errstate(all="ignore"):
            values = _response(node, x, _DEPTH) if x.shape == node.shape else None
        if values is None or x.op == "constant":
            continue
        for name, function in _NAMED.items():
            if _agree(values, function(_PROBE)):
                return x.then(name)
        slope = -float(values[0])
        if 0 < slope < 1 and _agree(values, np.maximum(_PROBE, slope * _PROBE)):
            return x.then("leaky_relu", slope=slope)
    return None


def _agree(found: np.ndarray, wanted: np.ndarray) -> bool:
    """To the rounding of float32. At 0 there is no slack, so that max(x, 1e-20) is no ReLU."""
    size = np.maximum(np.abs(wanted), np.minimum(np.abs(_PROBE), 1))
    return bool(np.all(np.abs(found - wanted) <= 1e-6 * size))


def _sources(node: Node, depth: int) -> Iterator[Node]:
    """What `node` might be a function of, the nearest first."""
    layer = [node]
    for _ in range(depth):
        layer = list(dict.fromkeys(x for y in layer if y.op in _PARTS for x in y.inputs))
        yield from layer


def _response(node: Node, x: Node, depth: int) -> np.ndarray | None:
    """What `node` gives where `x` is the probe, if it depends on nothing else."""
    if node is x:
        return _PROBE
    if any(np.size(value) > 1 for value in node.attributes.values()):
        return None
    if node.op == "constant":
        return np.full(_PROBE.shape, node["value"].item())
    if node.op not in _PARTS or not depth:
        return None
    inputs = [_response(source, x, depth - 1) for source in node.inputs]
    if any(values is None for values in inputs):
        return None
    return _PARTS[node.op](*inputs, **node.attributes).astype(np.float64)
