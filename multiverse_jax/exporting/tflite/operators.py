"""The prepared graph's nodes as TFLite's operators."""

import dataclasses
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.graph import Node

_SAME, _VALID = 0, 1
_ACTIVATIONS = {None: 0, "relu": 1, "relu6": 3}
_PLAIN = {
    **{op: op.upper() for op in ("relu", "relu6", "tanh", "hard_swish", "maximum", "minimum")},
    **{op: op.upper() for op in ("square", "sqrt", "rsqrt", "exp", "quantize", "dequantize")},
    "sigmoid": "LOGISTIC",
}
_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "largest": "REDUCE_MAX"}


@dataclasses.dataclass(frozen=True)
class Operator:
    """Attributes:
    name: In the schema's `BuiltinOperator`.
    kind: The name of the schema's table of options, less "Options".
    options: The fields of that table.
    integers: Constant inputs that follow the node's own.
    """

    name: str
    kind: str = ""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    integers: tuple[Any, ...] = ()


def operator_of(node: Node) -> Operator:
    fused = {"fusedActivationFunction": _ACTIVATIONS[node.attributes.get("activation")]}
    if node.op in _PLAIN:
        return Operator(_PLAIN[node.op])
    if node.op in _REDUCTIONS:
        return Operator(_REDUCTIONS[node.op], "Reducer", {"keepDims": True}, (node["axes"],))
    match node.op:
        case "conv":
            down, across = node["dilation"]
            options = {"dilationHFactor": down, "dilationWFactor": across, **_window(node), **fused}
            if not is_depthwise(node):
                return Operator("CONV_2D", "Conv2D", options)
            options["depthMultiplier"] = node.shape[-1] // node["groups"]
            return Operator("DEPTHWISE_CONV_2D", "DepthwiseConv2D", options)
        case "dense":
            return Operator("FULLY_CONNECTED", "FullyConnected", fused)
        case "max_pool" | "average_pool":
            height, width = node["window"]
            options = {"filterHeight": height, "filterWidth": width, **_window(node)}
            return Operator(f"{node.op.upper()}_2D", "Pool2D", options)
        case "add" | "sub" | "mul" | "div":
            return Operator(node.op.upper(), node.op.title(), fused)
        case "reshape":
            return Operator("RESHAPE", integers=((-1, *node.shape[1:]),))
        case "pad":
            return Operator("PADV2" if node["value"] else "PAD", integers=(node["padding"],))
        case "slice":
            bounds = node["starts"], node["limits"], node["strides"]
            # The masks take the whole batch.
            return Operator("STRIDED_SLICE", "StridedSlice", {"beginMask": 1, "endMask": 1}, bounds)
        case "concatenate":
            return Operator("CONCATENATION", "Concatenation", {"axis": node["axis"]})
        case "leaky_relu":
            return Operator("LEAKY_RELU", "LeakyRelu", {"alpha": node["slope"]})
        case "gelu":
            return Operator("GELU", "Gelu")
        case "softmax":
            return Operator("SOFTMAX", "Softmax", {"beta": 1.0})
    raise UserError(f"This model uses {node.op}, which TFLite does not have. Export to .onnx.")


def is_depthwise(node: Node) -> bool:
    return node.op == "conv" and node["groups"] == node.inputs[0].shape[-1] > 1


def laid_out(node: Node, kernel: np.ndarray) -> tuple[np.ndarray, int]:
    """A node's kernel as TFLite holds it, and the axis that its filters then lie along."""
    if is_depthwise(node):
        return np.moveaxis(kernel, 2, 0), 3
    return np.moveaxis(kernel, -1, 0), 0


def version_of(node: Node, name: str) -> int:
    """The version of an operator that brought what the node needs. Delegates go by it."""
    if name == "CONV_2D" and node["groups"] > 1:
        return 6
    if name in ("RESHAPE", "HARD_SWISH") or not any(x["int8"] for x in node.inputs):
        return 2 if name == "DEPTHWISE_CONV_2D" else 1
    return 3 if name in ("CONV_2D", "DEPTHWISE_CONV_2D") else 2


def _window(node: Node) -> dict[str, int]:
    down, across = node["strides"]
    return {"padding": _SAME if node["same"] else _VALID, "strideH": down, "strideW": across}
