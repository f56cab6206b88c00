"""The range of every value of a graph on typical images, measured by NumPy.

A node holds it as `seen`, whose three rows are the lowest, highest and mean value of each map.
A zoo model has its ranges in a file beside it, so that it can be exported without its images,
and so can a model that was enrolled from it.
"""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from multiverse_jax import zoo
from multiverse_jax.exporting.graph import Graph, Node, Readers, ordered, rewritten
from multiverse_jax.exporting.program import lowered
from multiverse_jax.inference.embedding_file import origin_of
from multiverse_jax.inference.loading import open_model
from multiverse_jax.inference.model import Model
from multiverse_jax.storage import digest_arrays, write_atomically

# Of each array that a batch gives, so that memory stays small at any size of image.
_VALUES_AT_ONCE = 2**20
_ON_EACH_VALUE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "div": np.divide,
    "maximum": np.maximum,
    "square": np.square,
    "sqrt": np.sqrt,
    "relu": lambda x: np.maximum(x, 0),
}
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "mean": np.mean, "largest": np.max}


def measured(graph: Graph, images: np.ndarray) -> list[np.ndarray]:
    """`seen` for each of `varying(graph)`. It knows the operators that C can be written from."""
    return _measured(varying(graph), images)


def _measured(nodes: Sequence[Node], images: np.ndarray) -> list[np.ndarray]:
    """`images` are the values of the first node."""
    found: dict[Node, list[np.ndarray]] = {node: [] for node in nodes}
    for batch in batches(images, (np.prod(node.shape) for node in nodes)):
        values = {nodes[0]: batch.astype(np.float32)}
        for node in nodes:
            if node not in values:
                inputs = [values[x] if x in values else x["value"] for x in node.inputs]
                values[node] = _computed(node, *inputs).astype(np.float32)
            rows = values[node].reshape(-1, node.shape[-1])
            share = rows.mean(axis=0, dtype=np.float64) * len(batch) / len(images)
            found[node].append(np.stack([rows.min(axis=0), rows.max(axis=0), share]))
    each = (np.stack(found[node], axis=1) for node in nodes)
    return [np.stack([low.min(0), high.max(0), shares.sum(0)]) for low, high, shares in each]


def with_ranges(graph: Graph, ranges: Sequence[np.ndarray]) -> Graph:
    new: dict[Node, Node] = {}
    for node, seen in zip(varying(graph), ranges, strict=True):
        new[node] = node.on(*(new.get(x, x) for x in node.inputs)).having(seen=seen)
    for node in graph.values():
        new.setdefault(node, node.on(*(new.get(x, x) for x in node.inputs)))
    return {name: new[node] for name, node in graph.items()}


def with_range_of_pixels(graph: Graph) -> Graph:
    """Standardised pixels span black to white, however dark or flat the calibration images are."""

    def rule(node: Node, readers: Readers) -> Node | None:
        if node.op != "affine" or node.inputs[0].op != "input":
            return None
        ends = np.sort(np.outer([0, 255], node["scale"]) + node["bias"], axis=0)
        return node.having(seen=np.vstack([ends, ends.mean(axis=0)]))

    return rewritten(graph, rule)


def has_ranges(graph: Graph) -> bool:
    """Whether every value has, and not only the pixels."""
    return all("seen" in x.attributes for x in ordered(graph) if x.op == "input")


def ends_of(node: Node) -> tuple[float, float]:
    if node.op in ("quantize", "reshape") and "seen" not in node.attributes:
        return ends_of(node.inputs[0])
    return float(node["seen"][0].min()), float(node["seen"][1].max())


def store(model: Model, images: np.ndarray) -> None:
    """Writes its ranges on these images beside its file."""
    assert model.file
    seen = (x.astype(np.float32) for x in measured(lowered(model.averaged()), images))
    np.savez_compressed(content := io.BytesIO(), *seen, digest=_digest(model))
    write_atomically(_beside(model.file), content.getvalue())


def stored(model: Model) -> list[np.ndarray] | None:
    """Those beside its file, unless it has been changed since it was read."""
    if model.enrolment:
        return _inherited(model)
    if not model.file or not _beside(model.file).exists():
        return None
    with np.load(_beside(model.file)) as arrays:
        ranges = [arrays[name] for name in arrays if name != "digest"]
        return ranges if arrays["digest"] == _digest(model) else None


def _inherited(model: Model) -> list[np.ndarray] | None:
    """Up to the embedding, those of the zoo model that it was enrolled from, if there is one.

    Its own head is measured on embeddings that point straight at each class and away from it.
    """
    origin, models = origin_of(model, "weights"), map(open_model, zoo.cards())
    parent = next((other for other in models if origin_of(other, "weights") == origin), None)
    if not (parent and (ranges := stored(parent))):
        return None
    nodes = varying(graph := lowered(model))
    shared = nodes.index(graph["embeddings"])
    centres = np.asarray(model.params["head"]["kernel"])[0].T
    # No embedding is longer than this, and a unit vector may lie along any axis.
    longest = np.linalg.norm(np.abs(ranges[shared]).max(axis=0))
    directions = np.concatenate([centres, np.eye(model.embedding_size)])
    head = _measured(nodes[shared:], longest * np.concatenate([directions, -directions]))
    return ranges[: shared + 1] + head[1:]


def _beside(model_file: Path) -> Path:
    return model_file.with_suffix(".ranges.npz")


def _digest(model: Model) -> str:
    weights = jax.tree.leaves_with_path(model.variables)
    arrays = {jax.tree_util.keystr(path): np.asarray(array) for path, array in weights}
    about = model.preprocessing
    layers = model.config.model.get("layers")
    header = about.image_shape, about.standardize, about.mean, about.std, layers
    return digest_arrays(arrays, repr(header))


def varying(graph: Graph) -> list[Node]:
    """The nodes that depend on the image, but for the softmax, which is never int8."""
    return [node for node in ordered(graph) if node.op not in ("constant", "softmax")]


def batches(images: np.ndarray, sizes: Iterable[Any]) -> Iterator[np.ndarray]:
    """`sizes` are the numbers of values that are computed for one image."""
    count = max(1, _VALUES_AT_ONCE // int(max(sizes)))
    return (images[first : first + count] for first in range(0, len(images), count))


def taps(
    x: np.ndarray, border: Any, size: Sequence[int], window: Sequence[int], layout: Any
) -> list[np.ndarray]:
    """For each place in a window, row by row, what the `size` windows on maps x hold there.

    `layout` has the `strides`, `dilation` and `padding`. A padded pixel is `border`.
    """
    (top, bottom), (left, right) = layout["padding"]
    count, height, width, maps = x.shape
    padded = np.empty((count, top + height + bottom, left + width + right, maps), x.dtype)
    padded[:] = border
    padded[:, top : top + height, left : left + width] = x
    down, across = layout["strides"]
    starts = (range(0, n * gap, gap) for n, gap in zip(window, layout["dilation"], strict=True))
    places = itertools.product(*starts)
    return [padded[:, y::down, z::across][:, : size[0], : size[1]] for y, z in places]


def _computed(node: Node, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    if node.op == "slice":
        return x[:, *list(map(slice, node["starts"], node["limits"], node["strides"]))[1:]]
    if node.op == "concatenate":
        return np.concatenate([x, *others], node["axis"])
    if node.op in _ON_EACH_VALUE:
        return _ON_EACH_VALUE[node.op](x, *others)
    if node.op in _REDUCTIONS:
        return _REDUCTIONS[node.op](x, axis=node["axes"], keepdims=True)
    layout = {"dilation": (1, 1), **node.attributes}
    match node.op:
        case "reshape":
            return x.reshape(-1, *node.shape[1:])
        case "max_pool":
            return np.max(taps(x, -np.inf, node.shape[1:], node["window"], layout), axis=0)
        case "average_pool":
            return np.mean(taps(x, 0, node.shape[1:], node["window"], layout), axis=0)
        case "conv":
            x = np.concatenate(taps(x, 0, node.shape[1:], node["kernel"].shape[:2], layout), -1)
    if node.op != "affine":
        kernel = node["kernel"].reshape(x.shape[-1], -1)
        x = (x.reshape(-1, len(kernel)) @ kernel).reshape(-1, *node.shape[1:])
    return x * node["scale"].astype(np.float32) + node["bias"].astype(np.float32)
