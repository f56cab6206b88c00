"""Turning a traced forward pass into an ONNX graph, a primitive at a time.

The batch is the first axis of every value that depends on the input, and its size is symbolic.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var
from onnx import helper, numpy_helper

from multiverse_jax.errors import UserError

# A constant, or the name of a value in the graph.
Value = np.ndarray | str

_ELEMENTWISE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "max": "Max",
    "exp": "Exp",
    "sqrt": "Sqrt",
    "stop_gradient": "Identity",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax"}
# Primitives that only wrap another program, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "closed_call": "call_jaxpr"}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def graph_of(traced: ClosedJaxpr, input_name: str, outputs: Sequence[str]) -> onnx.GraphProto:
    graph = _Graph()
    for name, value in zip(outputs, graph.trace(traced, [input_name]), strict=True):
        graph.nodes.append(helper.make_node("Identity", [str(value)], [name]))
    return helper.make_graph(
        graph.nodes,
        "multiverse_jax",
        [_declare(input_name, traced.in_avals[0])],
        [_declare(name, aval) for name, aval in zip(outputs, traced.out_avals, strict=True)],
        list(graph.constants.values()),
    )


def _declare(name: str, aval: Any) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(aval.dtype)
    return helper.make_tensor_value_info(name, element, ["batch", *aval.shape[1:]])


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}

    def node(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._store(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _store(self, array: np.ndarray) -> str:
        """Named by content, so that a tied kernel is stored once."""
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
        name = f"constant_{hashlib.sha256(content).hexdigest()[:16]}"
        self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def trace(self, program: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = program.jaxpr
        given = [*map(np.asarray, program.consts), *inputs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atom: Any) -> Value:
            return values[atom] if isinstance(atom, Var) else np.asarray(atom.val, atom.aval.dtype)

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.trace(params[_CALLS[name]], inputs)
        if name == "scan":
            return self._unroll(equation, inputs)
        if not any(isinstance(value, str) for value in inputs):
            return [np.asarray(equation.primitive.bind(*inputs, **params))]
        return [self._operation(name, inputs, params, equation.outvars[0].aval)]

    def _unroll(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        """A scan that only carries values. Its inputs are the shared, the carried, the stacked."""
        body = equation.params["jaxpr"]
        shapes = zip(equation.invars, body.in_avals, strict=True)
        end = sum(outer.aval.ndim == inner.ndim for outer, inner in shapes)  # type: ignore[attr-defined]
        start = end - len(equation.outvars)
        carried = inputs[start:end]
        for step in range(equation.params["length"]):
            own = [stacked[step] for stacked in inputs[end:]]
            carried = self.trace(body, [*inputs[:start], *carried, *own])
        return carried

    def _operation(self, name: str, inputs: list[Value], params: dict[str, Any], out: Any) -> str:
        x = inputs[0]
        if name in _ELEMENTWISE:
            return self.node(_ELEMENTWISE[name], *inputs)
        if name in _REDUCTIONS:
            return self.node(_REDUCTIONS[name], x, _integers(params["axes"]), keepdims=0)
        match name:
            case "square":
                return self.node("Mul", x, x)
            case "rsqrt":
                return self.node("Reciprocal", self.node("Sqrt", x))
            case "convert_element_type":
                return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(out.dtype))
            case "reshape":
                return self.node("Reshape", x, _integers([0, *out.shape[1:]]))
            case "broadcast_in_dim":
                new = sorted(set(range(out.ndim)) - set(params["broadcast_dimensions"]))
                x = self.node("Unsqueeze", x, _integers(new)) if new else x
                return self.node("Expand", x, _integers([1, *out.shape[1:]]))
            case "pad":
                before, after, _ = zip(*params["padding_config"], strict=True)
                return self.node("Pad", x, _integers(before + after), inputs[1])
            case "dot_general" if params["dimension_numbers"] == (((1,), (0,)), ((), ())):
                return self.node("MatMul", *inputs)
            case "conv_general_dilated" if isinstance(kernel := inputs[1], np.ndarray):
                before, after = zip(*params["padding"], strict=True)
                weights, strides = kernel.transpose(3, 2, 0, 1), params["window_strides"]
                return self._on_maps("Conv", x, weights, strides=strides, pads=before + after)
            case "reduce_window_max":
                window, strides = params["window_dimensions"], params["window_strides"]
                return self._on_maps("MaxPool", x, kernel_shape=window[1:3], strides=strides[1:3])
        raise UserError(f"This model uses {name}, which cannot be exported to ONNX.")

    def _on_maps(self, operator: str, x: Value, *others: Value, **attributes: Any) -> str:
        """Runtimes cancel these transpositions between layers."""
        x = self.node("Transpose", x, perm=_CHANNELS_FIRST)
        y = self.node(operator, x, *others, **attributes)
        return self.node("Transpose", y, perm=_CHANNELS_LAST)


def _integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)
