"""A graph as the few kinds of integer layer that the C has.

Every value is a byte. A layer makes a whole sum for each of its outputs, and then takes one output
stage, which rounds once:

    total = sum × multiplier + (bias + residual × residual_multiplier) × 2¹⁶
    byte  = total / 2³², kept from 0 to 255

The multiplier and the bias hold the batch norm and the scales of the bytes. A ReLU is the limit at
0, and a max pool after a convolution keeps the largest byte.
"""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, Node, Readers, ordered, rewritten
from multiverse_jax.exporting.kernels import tied_layers

# A pool's sum is multiplied by this, since a multiplier is always under a half.
POOL_GAIN = 256
# A normalising layer counts its inputs in these parts of a level, and its sums in these parts of 1.
LEVEL_PARTS, UNIT = 256, 2**24
# Stands for the centre of a normalising layer that takes the mean of its inputs.
OWN_MEAN = -1
_LARGEST_WEIGHT, _LARGEST_SIDE = 127, 2**16 - 1
_EACH_PIXEL = {"strides": (1, 1), "dilation": (1, 1), "padding": ((0, 0), (0, 0))}
_KINDS = {
    "conv": "convolve",
    "dense": "connect",
    **dict.fromkeys(("max_pool", "largest"), "max_pool"),
    **dict.fromkeys(("average_pool", "mean", "sum", "affine", "add", "relu"), "sum_pool"),
    **dict.fromkeys(("unit_length", "standardize"), "normalise"),
}

# Height, width and maps.
Shape = tuple[int, int, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """Attributes:
    kind: The name of its function in C.
    input, residual: The layers whose bytes it reads. An `input` of None is the image.
    input_shape, shape: Of its input, and of its sums.
    window, layout: What each sum reads, with the `strides`, `dilation` and `padding`.
    border: The bytes of a padded pixel. A max pool takes the nearest pixel instead.
    pool: The sides of the max pool after its output stage.
    weights: int8, with the filters last.
    scales: int16. A multiplier and a bias for each map, or one pair for all.
    scale_unit: What these two count in, since 32 bits each would be a tenth of a tied net.
    centre, least_length: What a normalising layer subtracts, and the least that it divides by.
    """

    kind: str
    input: "Layer | None"
    input_shape: Shape
    shape: Shape
    window: tuple[int, int]
    layout: Mapping[str, Any]
    border: np.ndarray
    scales: np.ndarray
    scale_unit: tuple[int, int]
    residual: "Layer | None" = None
    residual_multiplier: int = 0
    pool: tuple[int, int] = (1, 1)
    weights: np.ndarray | None = None
    centre: int = 0
    least_length: int = 0

    @property
    def output_shape(self) -> Shape:
        height, width, maps = self.shape
        return height // self.pool[0], width // self.pool[1], maps


@dataclasses.dataclass(frozen=True)
class Value:
    """The bytes that a layer, or the image, gives. Each stands for step × byte + offset."""

    layer: Layer | None
    step: Any
    offset: Any

    @property
    def zero(self) -> np.ndarray:
        """The byte that stands for 0, or the nearest one."""
        with np.errstate(all="ignore"):
            return np.round(-np.divide(self.offset, self.step))


@dataclasses.dataclass(frozen=True)
class Network:
    """The totals of `head`, which follows `layers`, are the logits in units of ln 2 / 2³²."""

    layers: list[Layer]
    head: Layer
    embedding: Value


def check_operators(graph: Graph) -> None:
    """Refuses, by name, what the C cannot compute."""
    graph = _in_own_operators(graph)
    for node in ordered(graph):
        if node.op == "conv" and node["groups"] > 1:
            raise refusal("a grouped or depthwise convolution")
        if "axes" in node.attributes and (len(node.shape) != 4 or set(node["axes"]) != {1, 2}):
            raise refusal(f"a {node.op} over other axes than height and width, as in a layer norm")
        if node.op == "add" and node.inputs[0].shape != node.inputs[1].shape:
            raise refusal("a sum of two shapes")
        if node.op not in (*_KINDS, "input", "reshape", "constant", "softmax"):
            raise refusal(f"the operation {node.op}")
        if max(_shape(node)) > _LARGEST_SIDE and node.op != "reshape":
            raise refusal(f"a layer of over {_LARGEST_SIDE:,} rows, columns or maps")
    if any(node.op == "constant" for node in ordered(graph)):
        raise refusal("a constant for each position")


def refusal(what: str) -> UserError:
    return UserError(
        f"This model uses {what}, which cannot be exported as plain C. Train one with the strided, "
        "micro, compact, small or recursive trunk, or export to .tflite."
    )


def in_integers(graph: Graph) -> Network:
    """Of a graph whose nodes have their ranges."""
    graph = _in_own_operators(graph)
    nodes, tied, (logits,) = ordered(graph), tied_layers(graph), graph["probabilities"].inputs
    readers = collections.defaultdict[Node, list[Node | None]](list, {graph["embeddings"]: [None]})
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)

    values: dict[Node, Value] = {}
    layers: list[Layer] = []
    for node, stage in _stages([x for x in nodes if x.op != "softmax"], readers).items():
        if node.op == "input":
            values[node] = Value(None, 1.0, 0.0)
        elif node.op == "reshape":
            values[node] = values[node.inputs[0]]
        elif view := _read_in_place(node, values, readers[node], tied):
            values[node] = view
        else:
            layer, values[node] = _layer(stage, values, is_head=node is logits)
            layers.append(layer)
    return Network(layers[:-1], layers[-1], values[graph["embeddings"]])


def _in_own_operators(graph: Graph) -> Graph:
    return rewritten(rewritten(graph, _named_normalisation), _repeated_edges)


def _repeated_edges(node: Node, readers: Readers) -> Node | None:
    """Padding by the edge, as whitening does, is a max pool of one pixel with its own padding."""
    if node.op != "concatenate" or len(node.shape) != 4 or (axis := node["axis"]) not in (1, 2):
        return None
    margin = len(node.inputs) // 2
    x = node.inputs[margin]

    def is_line(part: Node, at: int) -> bool:
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        is_slice = part.op == "slice" and part.inputs == (x,) and part["starts"][axis] == at
        return part.shape == shape and (part is x or is_slice)

    ends = [0] * margin + [x.shape[axis] - 1] * margin
    lines = node.inputs[:margin] + node.inputs[margin + 1 :]
    if len(lines) != len(ends) or not all(map(is_line, lines, ends)):
        return None
    padding = tuple((margin, margin) if side == axis else (0, 0) for side in (1, 2))
    pool = {"window": (1, 1), "strides": (1, 1), "padding": padding}
    return Node("max_pool", (x,), node.shape, pool)


def _named_normalisation(node: Node, readers: Readers) -> Node | None:
    """The unit length of each pixel or vector, and the standardising of each image by itself."""
    if node.op != "div":
        return None
    x, divisor = node.inputs
    if squares := _under(divisor, "sqrt", "maximum", "sum", "square"):
        guard, total = squares[1].inputs[1], squares[2]
        is_tiny = guard.op == "constant" and guard["value"].max() < 1e-10
        if squares[-1].inputs == (x,) and total["axes"] == (len(x.shape) - 1,) and is_tiny:
            return Node("unit_length", (x,), x.shape)
    if (spread := _under(divisor, "maximum", "sqrt", "mean", "square", "sub")) and x.op == "sub":
        (levels, mean), least = x.inputs, divisor.inputs[1]
        of_image = _under(levels, "affine", "input") and len(levels["scale"]) == 1
        is_mean = mean.op == "mean" and mean.inputs == (levels,) and math.prod(mean.shape) == 1
        is_spread = spread[-1].inputs == x.inputs and math.prod(divisor.shape) == 1
        if of_image and is_mean and is_spread and least.op == "constant":
            attributes = {"least": (least["value"] / levels["scale"]).item()}
            return Node("standardize", levels.inputs, x.shape, attributes)
    return None


def _under(node: Node, *ops: str) -> list[Node] | None:
    """The node and its first inputs, from it down, if they have these operators."""
    chain = [node]
    while len(chain) < len(ops) and chain[-1].inputs:
        chain.append(chain[-1].inputs[0])
    return chain if [x.op for x in chain] == list(ops) else None


@dataclasses.dataclass(frozen=True)
class _Stage:
    """The nodes from `first` to `last`, which one layer computes."""

    first: Node
    last: Node
    residual: Node | None = None
    pool: tuple[int, int] = (1, 1)

    def joined(self, node: Node) -> "_Stage | None":
        """With the only node that reads it, if its output stage can do that too."""
        is_bare = self.first is self.last and self.first.op not in ("relu", "add")
        if self.first.op not in _KINDS:
            return None
        if node.op == "relu":
            return dataclasses.replace(self, last=node)
        if node.op == "add" and is_bare and _KINDS[self.first.op] != "normalise":
            (other,) = (x for x in node.inputs if x is not self.last)
            return dataclasses.replace(self, last=node, residual=other)
        if node.op == "max_pool" and self.first.op == "conv" and self.pool == (1, 1):
            tiles = tuple(node["strides"]) == tuple(node["window"]) and not np.any(node["padding"])
            return dataclasses.replace(self, last=node, pool=node["window"]) if tiles else None
        return None


def _stages(nodes: list[Node], readers: Mapping[Node, list[Any]]) -> dict[Node, _Stage]:
    """By their last nodes, in the order of computing."""
    stages: dict[Node, _Stage] = {}
    for node in nodes:
        residual = node.inputs[1] if node.op == "add" else None
        stages[node] = _Stage(node, node, residual)
        for x in reversed(node.inputs):
            if len(readers[x]) == 1 and (joined := stages[x].joined(node)):
                stages[node] = joined
                del stages[x]
                break
    return stages


def _read_in_place(
    node: Node, values: Mapping[Node, Value], readers: list[Node | None], tied: set[Node]
) -> Value | None:
    """Kernels can take a scale and a bias into their weights, as the first does for the image."""
    if node.op != "affine" or not all(x and x.op in WITH_KERNEL and x not in tied for x in readers):
        return None
    x = values[node.inputs[0]]
    view = Value(x.layer, x.step * node["scale"], x.offset * node["scale"] + node["bias"])
    return view if np.all((view.zero >= 0) & (view.zero <= 255)) else None


def _layer(stage: _Stage, values: Mapping[Node, Value], is_head: bool) -> tuple[Layer, Value]:
    node, x = stage.first, values[stage.first.inputs[0]]
    residual = values[stage.residual] if stage.residual else Value(None, 0.0, 0.0)
    fields, unit, offset = (_weighted if node.op in WITH_KERNEL else _unweighted)(node, x)
    unit, offset = np.broadcast_arrays(*np.atleast_1d(unit, offset + residual.offset))

    # With a finer step than this, a multiplier or a bias would overflow.
    finest = max(2.001 * np.abs(unit).max(), (np.abs(offset).max() + 255 * residual.step) / 2**14)
    low, high = min(stage.last["seen"][0].min(), 0), max(stage.last["seen"][1].max(), 0)
    step = math.log(2) if is_head else float(np.float32(max((high - low) / 255, finest, 1e-30)))
    if is_head and finest > step:
        raise refusal("a head with enormous weights")
    zero = 0 if is_head else round(-low / step)

    scales = np.stack([unit / step * 2**32, (offset / step + zero + 0.5) * 2**16], axis=1)
    scale_unit = np.maximum(np.ceil(np.abs(scales).max(axis=0) / (2**15 - 1)), 1)
    is_padded = np.any(fields["layout"]["padding"]) and fields["kind"] != "max_pool"
    layer = Layer(
        **fields,
        input=x.layer,
        input_shape=_shape(node.inputs[0]),
        shape=_shape(node),
        border=np.broadcast_to(x.zero if is_padded else 0, node.inputs[0].shape[-1]).astype("u1"),
        scales=np.round(scales / scale_unit).astype(np.int16),
        scale_unit=(int(scale_unit[0]), int(scale_unit[1])),
        residual=residual.layer,
        residual_multiplier=round(residual.step / step * 2**16),
        pool=stage.pool,
    )
    return layer, Value(layer, step, -zero * step)


def _weighted(node: Node, x: Value) -> tuple[dict[str, Any], Any, Any]:
    """A layer's own fields, and the unit and the offset of its sums.

    Every use of a tied kernel gets the same weights, since its batch norm is in the unit.
    """
    kernel, widest = node["kernel"].astype(np.float64), np.abs(x.step).max()
    each_input, inputs = (-1, 1), tuple(range(kernel.ndim - 1))
    on_bytes = kernel * np.reshape(x.step / widest, each_input)
    largest = np.abs(on_bytes).max(axis=inputs)
    exact = on_bytes / np.where(largest, largest, 1) * _LARGEST_WEIGHT
    is_whitening = x.layer and x.layer.kind == "max_pool" and x.layer.window == (1, 1)
    weights = _rounded_in_turn(exact) if is_whitening and node.op == "conv" else np.round(exact)
    if 255 * np.abs(weights).sum(axis=inputs).max() >= 2**31 or len(kernel) > _LARGEST_SIDE:
        raise refusal(f"a layer with {kernel[..., 0].size:,} inputs")
    unit = widest * largest / _LARGEST_WEIGHT
    # The offset makes the sum right at the mean input, whatever the rounding of the weights.
    mean = node.inputs[0]["seen"][2].reshape(each_input)
    mean_byte = (mean - np.reshape(x.offset, each_input)) / np.reshape(x.step, each_input)
    offset = (kernel * mean).sum(axis=inputs) - unit * (weights * mean_byte).sum(axis=inputs)
    fields = {
        "kind": _KINDS[node.op],
        "weights": weights.astype(np.int8),
        "window": kernel.shape[:2] if node.op == "conv" else (1, 1),
        "layout": _layout(node),
    }
    return fields, unit * node["scale"], offset * node["scale"] + node["bias"]


def _rounded_in_turn(kernel: np.ndarray) -> np.ndarray:
    """Each weight makes up for the rounding of those before it, so that flat areas come out right.

    A whitening filter nearly cancels those, and plain rounding would bury what it leaves of them.
    """
    sums = np.round(np.cumsum(kernel.reshape(-1, *kernel.shape[2:]), axis=0))
    weights = np.diff(sums, axis=0, prepend=0).reshape(kernel.shape)
    return weights.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)


def _unweighted(node: Node, x: Value) -> tuple[dict[str, Any], Any, Any]:
    """As `_weighted`. What works on each value by itself is a pool with a window of one pixel."""
    height, width, maps = _shape(node.inputs[0])
    is_whole = node.op == "standardize" or "axes" in node.attributes
    window = (height, width) if is_whole else node.attributes.get("window", (1, 1))
    fields, area = {"kind": _KINDS[node.op], "window": window, "layout": _layout(node)}, 1
    if node.op == "unit_length":
        return fields | {"centre": int(x.zero) * LEVEL_PARTS, "least_length": 1}, 1 / UNIT, 0
    if node.op == "standardize":
        root = math.sqrt(height * width * maps)
        least = round(node["least"] * root * LEVEL_PARTS)
        return fields | {"centre": OWN_MEAN, "least_length": least}, root / UNIT, 0
    if fields["kind"] == "sum_pool" and 255 * POOL_GAIN * (area := math.prod(window)) >= 2**31:
        raise refusal(f"a pool of {area:,} pixels")
    scale = 1 / area if node.op in ("mean", "average_pool") else node.attributes.get("scale", 1)
    offset = scale * area * x.offset + node.attributes.get("bias", 0)
    return fields, scale * x.step / POOL_GAIN, offset


def _layout(node: Node) -> dict[str, Any]:
    return {name: node.attributes.get(name, plain) for name, plain in _EACH_PIXEL.items()}


def _shape(node: Node) -> Shape:
    return math.prod(node.shape[:-2]), node.shape[-2], node.shape[-1]
