"""The graph's operators as ONNX's.

ONNX wants the channels of maps first. So every value with four axes is held that way, from one
transposition after the input on.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multiverse_jax.exporting.graph import Graph, Node, Readers, content_key, ordered, rewritten
from multiverse_jax.exporting.ranges import ends_of

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_PLAIN = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "relu", "sigmoid", "tanh")},
    **{op: op.title() for op in ("softmax", "sqrt", "exp", "erf")},
    "maximum": "Max",
    "minimum": "Min",
    "hard_swish": "HardSwish",
}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "largest": "ReduceMax"}


class Writer:
    """Attributes:
    proto: The graph, with the input `images`.
    in_int8: The names of the operators whose nodes are marked as int8.
    ranges: The lowest and highest of each value that has its own range, by name.
    """

    def __init__(self, graph: Graph) -> None:
        self._operators: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self.in_int8: list[str] = []
        graph, names = rewritten(graph, _flatten_as_held), dict[Node, Any]()
        for node in (nodes := ordered(graph)):
            names[node] = self._convert(node, *(names[x] for x in node.inputs))
            if node.attributes.get("int8") and node.op != "input":
                self.in_int8.append(names[node])
        # A max pool takes its input's. Some versions of onnxruntime would measure a reshape anew.
        scaled = (x for x in nodes if "seen" in x.attributes and x.op != "max_pool")
        self.ranges = {names[node]: ends_of(node) for node in scaled}
        for name, node in graph.items():
            self._operators.append(helper.make_node("Identity", [names[node]], [name], name))
        (images,) = (node for node in nodes if node.op == "input")
        self.proto = helper.make_graph(
            self._operators,
            "multiverse_jax",
            [_declared("images", onnx.TensorProto.UINT8, images)],
            [_declared(name, onnx.TensorProto.FLOAT, node) for name, node in graph.items()],
            list(self._constants.values()),
        )

    def _add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are names, or else numbers to be stored as float32 or, if a list, as int64."""
        name = f"{operator}_{len(self._operators)}"
        names = [x if isinstance(x, str) else self._store(x) for x in inputs]
        self._operators.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _store(self, value: Any) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        name = f"constant_{content_key(array)}"
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def _convert(self, node: Node, x: Any = None, *others: Any) -> Any:
        add, order = self._add, _order(node.shape)
        if node.op in _PLAIN:
            return add(_PLAIN[node.op], x, *others)
        if node.op == "mean" and len(order) == 4 and set(node["axes"]) == {1, 2}:
            return add("GlobalAveragePool", x)
        if node.op in _REDUCTIONS:
            return add(_REDUCTIONS[node.op], x, [order.index(axis) for axis in node["axes"]])
        match node.op:
            case "input":
                pixels = add("Cast", "images", to=onnx.TensorProto.FLOAT)
                return add("Transpose", pixels, perm=_CHANNELS_FIRST)
            case "constant":
                return node["value"].transpose(order)
            case "conv":
                kernel = (node["kernel"] * node["scale"]).transpose(3, 2, 0, 1)
                layout = {"group": node["groups"], "dilations": node["dilation"], **_window(node)}
                return add("Conv", x, kernel, node["bias"], kernel_shape=kernel.shape[2:], **layout)
            case "dense":
                return add("Gemm", x, (node["kernel"] * node["scale"]).T, node["bias"], transB=1)
            case "affine":
                return self._affine(node, x)
            case "max_pool":
                return add("MaxPool", x, kernel_shape=node["window"], **_window(node))
            case "average_pool":
                layout = {"kernel_shape": node["window"], **_window(node)}
                return add("AveragePool", x, count_include_pad=1, **layout)
            case "reshape" | "flatten":
                return self._reshape(node, x)
            case "pad":
                before, after = zip(*(node["padding"][axis] for axis in order), strict=True)
                return add("Pad", x, [*before, *after], node["value"])
            case "slice":
                keys = "starts", "limits", "strides"
                starts, limits, strides = ([node[key][a] for a in order[1:]] for key in keys)
                return add("Slice", x, starts, limits, list(range(1, len(order))), strides)
            case "concatenate":
                return add("Concat", x, *others, axis=order.index(node["axis"]))
            case "relu6":
                return add("Clip", x, 0, 6)
            case "leaky_relu":
                return add("LeakyRelu", x, alpha=node["slope"])
            case "hard_sigmoid":
                return add("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case "gelu":
                # As runtimes recognise it. The operator itself came with opset 20.
                twice_chance = add("Add", add("Erf", add("Div", x, math.sqrt(2))), 1)
                return add("Mul", add("Mul", x, twice_chance), 0.5)
            case "square":
                return add("Pow", x, 2)
            case "rsqrt":
                return add("Reciprocal", add("Sqrt", x))
        raise AssertionError(f"No ONNX operator for {node.op}")

    def _affine(self, node: Node, x: str) -> str:
        scale, bias = node["scale"], node["bias"]
        if len(scale) > 1 and len(node.shape) in (2, 4):
            # The sizes go into the variance, which quantisers leave in float.
            variance = np.maximum(np.abs(scale), 1e-15) ** -2
            return self._add(
                "BatchNormalization", x, np.sign(scale), bias, 0 * bias, variance, epsilon=0.0
            )
        x = x if (scale == 1).all() else self._add("Mul", x, scale)
        return self._add("Add", x, bias) if bias.any() else x

    def _reshape(self, node: Node, x: str) -> str:
        if node.op == "reshape" and _is_reordered(node.inputs[0].shape):
            x = self._add("Transpose", x, perm=_CHANNELS_LAST)
        if len(node.shape) == 2:
            return self._add("Flatten", x)
        if _is_reordered(node.shape):
            x = self._add("Reshape", x, [0, *node.shape[1:]])
            return self._add("Transpose", x, perm=_CHANNELS_FIRST)
        return self._add("Reshape", x, [0, *(node.shape[axis] for axis in _order(node.shape)[1:])])


def _flatten_as_held(node: Node, readers: Readers) -> Node | None:
    """A dense layer on flattened maps reorders its kernel, so that the maps need not be."""
    if node.op != "dense" or (flat := node.inputs[0]).op != "reshape":
        return None
    if not _is_reordered(shape := flat.inputs[0].shape):
        return None
    rows = np.arange(math.prod(shape)).reshape(shape).transpose(_CHANNELS_FIRST).ravel()
    as_held = Node("flatten", flat.inputs, flat.shape, flat.attributes)
    return node.on(as_held).having(kernel=node["kernel"][rows])


def _order(shape: Sequence[int]) -> tuple[int, ...]:
    return _CHANNELS_FIRST if len(shape) == 4 else tuple(range(len(shape)))


def _is_reordered(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[3] > 1 and shape[1] * shape[2] > 1


def _window(node: Node) -> dict[str, Any]:
    before, after = zip(*node["padding"], strict=True)
    return {"strides": node["strides"], "pads": before + after}


def _declared(name: str, element: int, node: Node) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, ["batch", *node.shape[1:]])
