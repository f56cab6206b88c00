"""Rewriting the graph until each node is one operator of TFLite, and in int8 of TFLite Micro."""

import functools
import math

import jax
import numpy as np

from multiverse_jax.exporting import kernels, precision
from multiverse_jax.exporting.graph import Graph, Node, Readers, constant, fused, rewritten
from multiverse_jax.exporting.lowering.folding import folded

_LEVELS = 127
_MOST_CONCATENATED = 10


def prepared(graph: Graph, int8: bool) -> Graph:
    graph = folded(rewritten(graph, functools.partial(_spelled_out, int8=int8)))
    graph = kernels.for_int8(graph, _LEVELS) if int8 else kernels.for_float(graph)
    graph = precision.marked(rewritten(graph, _with_named_padding), int8)
    graph = fused(rewritten(graph, _without_affine))
    graph = rewritten(rewritten(graph, _fuse_lone_relu6), _dense_as_convolution)
    return _with_conversions(graph)


def _spelled_out(node: Node, readers: Readers, int8: bool) -> Node | None:
    if node.op == "hard_sigmoid":
        return node.inputs[0].affine(bias=3).then("relu6").affine(1 / 6)
    if node.op == "gelu" and int8:
        # TFLite Micro has no GELU. The form with tanh, written as a sigmoid, is within 5e-4 of it.
        (x,) = node.inputs
        factor = x.then("square").affine(0.044715, 1).affine(math.sqrt(8 / math.pi))
        return x.then("mul", x.then("mul", factor).then("sigmoid"))
    if node.op == "concatenate":
        parts, axis = list(node.inputs), node["axis"]
        while len(parts) > _MOST_CONCATENATED:
            first, shape = parts[:_MOST_CONCATENATED], list(node.shape)
            shape[axis] = sum(part.shape[axis] for part in first)
            parts[:_MOST_CONCATENATED] = [Node(node.op, (*first,), (*shape,), node.attributes)]
        return node.on(*parts)
    return None


def _with_named_padding(node: Node, readers: Readers) -> Node | None:
    """TFLite knows only "same" and none. Any other padding is an operator of its own."""
    if node.op not in ("conv", "max_pool", "average_pool"):
        return None
    (x,), padding = node.inputs, [tuple(ends) for ends in node["padding"]]
    if node.op == "conv":
        window = (np.array(node["kernel"].shape[:2]) - 1) * node["dilation"] + 1
    else:
        window = node["window"]
    same = jax.lax.padtype_to_pads(x.shape[1:3], tuple(window), node["strides"], "SAME")
    # Its averages leave the padding out of the count.
    if padding == same and node.op != "average_pool":
        return node.having(same=True)
    value = -np.inf if node.op == "max_pool" else 0
    return node.on(x.padded([(0, 0), *padding, (0, 0)], value)).having(same=False)


def _without_affine(node: Node, readers: Readers) -> Node | None:
    if node.op != "affine":
        return None
    (x,), scale, bias = node.inputs, node["scale"], node["bias"]
    if node["int8"]:
        return _as_convolution(x, scale, bias)
    for op, value, neutral in (("mul", scale, 1), ("add", bias, 0)):
        if (value != neutral).any():
            x = x.then(op, constant(value, len(x.shape)), int8=False)
    return x


def _fuse_lone_relu6(node: Node, readers: Readers) -> Node | None:
    """TFLite Micro's own ReLU6 cannot change the scale of int8 values."""
    if node.op == "relu6" and node["int8"]:
        return _as_convolution(node.inputs[0], np.ones(1), np.zeros(1), activation="relu6")
    return None


def _dense_as_convolution(node: Node, readers: Readers) -> Node | None:
    """Each filter has a scale of its own. In FULLY_CONNECTED, TFLite Micro from before May 2024,
    which Arduino's library is, takes the first one for all and gives wrong answers in silence.
    """
    if node.op != "dense" or not node["int8"]:
        return None
    (x,) = node.inputs
    pixel = x.reshaped((1, 1, *x.shape))
    pixel = pixel.having(int8=x["int8"]) if pixel.op == "reshape" else pixel
    layout = {"strides": (1, 1), "dilation": (1, 1), "groups": 1, "same": False}
    attributes = {**node.attributes, **layout, "kernel": node["kernel"][None, None]}
    y = Node("conv", (pixel,), (1, 1, *node.shape), attributes)
    return y.reshaped(node.shape).having(int8=True)


def _as_convolution(x: Node, scale: np.ndarray, bias: np.ndarray, **attributes: str) -> Node:
    """A 1×1 depthwise one has a float scale and a 32-bit bias for each channel, so it is exact."""
    channels = x.shape[-1]
    scale, bias = np.broadcast_to(scale, channels), np.broadcast_to(bias, channels)
    shape = (1,) * (4 - len(x.shape)) + x.shape
    maps = x if shape == x.shape else Node("reshape", (x,), shape, {"int8": True})
    kernel = (np.sign(scale) * _LEVELS).reshape(1, 1, 1, channels)
    weights = {"kernel": kernel, "scale": np.abs(scale) / _LEVELS, "bias": bias}
    layout = {"strides": (1, 1), "dilation": (1, 1), "groups": channels, "same": False}
    y = maps.then("conv", int8=True, **weights, **layout, **attributes)
    return y if shape == x.shape else Node("reshape", (y,), x.shape, {"int8": True})


def _with_conversions(graph: Graph) -> Graph:
    """Puts `quantize` and `dequantize` where int8 and float meet. The outputs are float."""

    @functools.cache
    def converted(x: Node, int8: bool) -> Node:
        if x.op == "constant":
            return x.having(int8=int8)
        # Pixels are whole numbers in a float model too.
        if (x["int8"] == int8 and x.op != "input") or (x["int8"] and int8):
            return x
        return x.then("quantize" if int8 else "dequantize", int8=int8)

    def rule(node: Node, readers: Readers) -> Node:
        inputs = [converted(x, node["int8"]) for x in node.inputs]
        if node.op == "concatenate" and node["int8"]:
            # Its parts must have its own scale.
            inputs = [x.then("quantize", int8=True) for x in inputs]
        return node.on(*inputs)

    graph = rewritten(graph, lambda node, readers: rule(node, readers) if node.inputs else None)
    return {name: converted(node, False) for name, node in graph.items()}
