"""JAX's primitives as operators of the graph.

A converter takes the shape of its result, its inputs and, by name, the parameters that it reads. A
primitive with a parameter that its converter does not name is refused.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.graph import Node, constant

Shape = tuple[int, ...]
Converter = Callable[..., Any]

_CHANNELS_LAST = (0, 3, 1, 2)


class UnsupportedError(Exception):
    """Its text goes on after the name of a primitive."""


def refusal(what: str) -> UserError:
    return UserError(
        f"This model uses {what}, which cannot be exported to ONNX or TFLite. "
        "Use another layer, or export to .stablehlo."
    )


def _require(holds: object, **parameters: Any) -> None:
    if not holds:
        raise UnsupportedError("with " + ", ".join(f"{k}={v}" for k, v in parameters.items()))


def _within_images(axes: Sequence[int]) -> None:
    if 0 in axes:
        raise UnsupportedError("across the images of a batch")


def _with_kernel(op: str, shape: Shape, x: Node, kernel: np.ndarray, **attributes: Any) -> Node:
    weights = {"scale": np.ones(shape[-1]), "bias": np.zeros(shape[-1])}
    return Node(op, (x,), shape, {"kernel": kernel, **weights, **attributes})


def _weights(kernel: Any, result_type: Any) -> np.ndarray:
    if isinstance(kernel, Node):
        raise UnsupportedError("with a second operand that depends on the images")
    _require(result_type in (None, np.float32), preferred_element_type=result_type)
    return np.asarray(kernel, np.float32)


def _conv(
    shape: Shape, x: Node, kernel: Any, *, dimension_numbers: Any, window_strides: Shape,
    padding: Any, lhs_dilation: Shape, rhs_dilation: Shape, feature_group_count: int,
    batch_group_count: int, preferred_element_type: Any,
) -> Node:  # fmt: skip
    maps, (outputs, inputs, *window), result = dimension_numbers
    _require(maps == result == _CHANNELS_LAST, dimension_numbers=dimension_numbers)
    _require(set(lhs_dilation) == {1}, lhs_dilation=lhs_dilation)
    _require(batch_group_count == 1, batch_group_count=batch_group_count)
    _require(np.min(padding) >= 0, padding=padding)
    kernel = _weights(kernel, preferred_element_type).transpose(*window, inputs, outputs)
    layout = {"strides": window_strides, "padding": padding, "dilation": rhs_dilation}
    return _with_kernel("conv", shape, x, kernel, groups=feature_group_count, **layout)


def _dot(
    shape: Shape, x: Node, kernel: Any, *, dimension_numbers: Any, preferred_element_type: Any
) -> Node:
    kernel = _weights(kernel, preferred_element_type)
    (left, right), (stacked, _) = dimension_numbers
    plain = tuple(left) == (len(x.shape) - 1,) and kernel.ndim == 2 and not stacked
    _require(plain, dimension_numbers=dimension_numbers)
    kernel = kernel.T if right[0] else kernel
    if len(shape) == 2:
        return _with_kernel("dense", shape, x, kernel)
    # A dense layer on each pixel is a 1×1 convolution.
    pixels = (1, math.prod(shape[1:-2]), shape[-2])
    x = x.reshaped((*pixels, len(kernel)))
    layout = {"strides": (1, 1), "padding": ((0, 0), (0, 0)), "dilation": (1, 1), "groups": 1}
    y = _with_kernel("conv", (*pixels, shape[-1]), x, kernel[None, None], **layout)
    return y.reshaped(shape)


def _pool(op: str) -> Converter:
    def convert(
        shape: Shape, x: Node, *, window_dimensions: Shape, window_strides: Shape, padding: Any,
        base_dilation: Shape, window_dilation: Shape,
    ) -> Node:  # fmt: skip
        window, strides = window_dimensions, window_strides
        _require(len(window) == 4 and window[::3] == (1, 1), window_dimensions=window)
        _require(strides[::3] == (1, 1), window_strides=strides)
        inside = all(0 <= min(p) <= max(p) < side for p, side in zip(padding, window, strict=True))
        _require(inside, padding=padding)
        _require(set(base_dilation) == {1}, base_dilation=base_dilation)
        _require(set(window_dilation) == {1}, window_dilation=window_dilation)
        layout = {"window": window[1:3], "strides": strides[1:3], "padding": padding[1:3]}
        return Node(op, (x,), shape, layout).affine(1 if op == "max_pool" else math.prod(window))

    return convert


def _reduction(op: str) -> Converter:
    def convert(shape: Shape, x: Node, *, axes: Shape) -> Node:
        _within_images(axes)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return Node(op, (x,), kept, {"axes": tuple(axes)}).reshaped(shape) if axes else x

    return convert


def _each_value(op: str) -> Converter:
    return lambda shape, x, *others: x.then(op, *others)


def _power(shape: Shape, x: Node, *, y: int) -> Node:
    _require(2 <= y <= 4, y=y)
    square = x.then("square")
    return {2: square, 3: square.then("mul", x), 4: square.then("square")}[y]


def _cast(shape: Shape, x: Node, *, new_dtype: Any) -> Node:
    _require(new_dtype == np.float32, new_dtype=new_dtype)
    return x


def _broadcast(result: Shape, x: Node, *, shape: Shape, broadcast_dimensions: Shape) -> Node:
    _within_images(broadcast_dimensions[1:])
    _require(broadcast_dimensions[0] == 0, broadcast_dimensions=broadcast_dimensions)
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.reshaped(sizes.get(axis, 1) for axis in range(len(shape)))
    stretched = np.ones(np.floor_divide(result, x.shape))
    return x if x.shape == result else x.then("mul", constant(stretched, len(result)))


def _pad(shape: Shape, x: Node, value: Node, *, padding_config: Any) -> Node:
    plain = all(min(ends) >= 0 and not between for *ends, between in padding_config)
    _require(plain and value.op == "constant", padding_config=padding_config)
    return x.padded((ends[:2] for ends in padding_config), value["value"].item())


def _slice(
    shape: Shape, x: Node, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> Node:
    bounds = {"starts": start_indices, "limits": (1, *limit_indices[1:])}
    attributes = {**bounds, "strides": strides or (1,) * len(shape)}
    return x if shape == x.shape else Node("slice", (x,), shape, attributes)


def _split(shape: Shape, x: Node, *, axis: int, sizes: Sequence[int]) -> list[Node]:
    def part(first: int, last: int) -> Node:
        starts, limits, shape = [0] * len(x.shape), list(x.shape), list(x.shape)
        starts[axis], limits[axis], shape[axis] = first, last, last - first
        bounds = {"start_indices": tuple(starts), "limit_indices": tuple(limits)}
        return _slice(tuple(shape), x, **bounds, strides=None)

    edges = itertools.accumulate(map(int, sizes), initial=0)
    return list(itertools.starmap(part, itertools.pairwise(edges)))


def _concatenate(shape: Shape, *parts: Node, dimension: int) -> Node:
    _require(all(part.op != "constant" for part in parts), operand="a constant")

    def pieces(part: Node) -> tuple[Node, ...]:
        repeats = part.op == "concatenate" and len(set(part.inputs)) == 1
        return part.inputs if repeats and part["axis"] == dimension else (part,)

    parts = tuple(piece for part in parts for piece in pieces(part))
    return parts[0] if len(parts) == 1 else Node("concatenate", parts, shape, {"axis": dimension})


def _reshape(shape: Shape, x: Node, *, new_sizes: Shape) -> Node:
    """Padding by the edge repeats a row or a column, by stretching it along a further axis."""
    if x.op == "mul" and x.inputs[1].op == "constant" and (x.inputs[1]["value"] == 1).all():
        for axis, times in enumerate(shape):
            before, after, line = shape[:axis], shape[axis + 1 :], x.inputs[0]
            if (line.shape, x.shape) == ((*before, 1, 1, *after), (*before, 1, times, *after)):
                lines = [line.reshaped((*before, 1, *after))] * times
                return _concatenate(shape, *lines, dimension=axis)
    return x.reshaped(shape)


def _reverse(shape: Shape, x: Node, *, dimensions: Shape) -> Node:
    """Padding by reflection reverses a few rows or columns."""
    _within_images(dimensions)
    for axis in dimensions:
        rows = _split(shape, x, axis=axis, sizes=[1] * shape[axis])
        x = _concatenate(shape, *rows[::-1], dimension=axis)
    return x


_SAME_NAME = ("add", "sub", "mul", "div", "square", "sqrt", "rsqrt", "exp", "erf", "tanh")
# These only pass as parts of an activation that has a name.
CHOICES = ("select_n", "ge", "gt", "le", "lt")

PRIMITIVES: dict[str, Converter] = {
    **{name: _each_value(name) for name in (*_SAME_NAME, *CHOICES)},
    "max": _each_value("maximum"),
    "min": _each_value("minimum"),
    "logistic": _each_value("sigmoid"),
    "neg": lambda shape, x: x.affine(-1),
    "erfc": lambda shape, x: constant(1, len(shape)).then("sub", x.then("erf")),
    "integer_pow": _power,
    "copy": lambda shape, x: x,
    "stop_gradient": lambda shape, x: x,
    "convert_element_type": _cast,
    "conv_general_dilated": _conv,
    "dot_general": _dot,
    "reduce_window_max": _pool("max_pool"),
    "reduce_window_sum": _pool("average_pool"),
    "reduce_sum": _reduction("sum"),
    "reduce_max": _reduction("largest"),
    # The shape of the result says all that their parameters do.
    "reshape": _reshape,
    "squeeze": lambda shape, x, *, dimensions: x.reshaped(shape),
    "broadcast_in_dim": _broadcast,
    "pad": _pad,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "rev": _reverse,
}
