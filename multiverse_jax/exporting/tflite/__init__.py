"""A .tflite file, for LiteRT and TFLite Micro. It is written without TensorFlow."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.balancing import balanced, few_of
from multiverse_jax.exporting.graph import Graph, Node, ordered, rewritten, working_memory
from multiverse_jax.exporting.program import Results
from multiverse_jax.exporting.ranges import ends_of, has_ranges
from multiverse_jax.exporting.tflite.preparing import prepared
from multiverse_jax.exporting.tflite.scales import Ranges, is_scaled, scales_of


def require_libraries() -> None:
    try:
        import ai_edge_litert.interpreter  # noqa: F401
    except ImportError:
        raise UserError("TFLite needs the tflite extra (pip install ai-edge-litert).") from None


def written(
    graph: Graph, about: Mapping[str, Any], calibration: np.ndarray | None = None
) -> tuple[bytes, int]:
    """The file, in int8 if there are images to calibrate on, and its working memory."""
    from multiverse_jax.exporting.tflite.flatbuffer import serialized

    if calibration is not None:
        graph = balanced(graph, lambda x: run(written(x, {})[0], few_of(calibration)))
    graph = prepared(graph, int8=calibration is not None)
    scales = {} if calibration is None else scales_of(graph, _ranges(graph, calibration))
    return serialized(graph, scales, about), working_memory(graph)


def run(content: bytes, images: np.ndarray) -> Results:
    each = list(_each_image(content, images))
    return {name: np.concatenate([results[name] for results in each]) for name in each[0]}


def _each_image(content: bytes, images: np.ndarray) -> Iterator[Results]:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=content).get_signature_runner()
    signed = runner.get_input_details()["images"]["dtype"] == np.int8
    for image in images:
        pixels = (image.astype(np.int16) - 128).astype(np.int8) if signed else image
        yield runner(images=pixels[None])


def _ranges(graph: Graph, images: np.ndarray) -> Ranges:
    """The graph's own, or else from running it in float, with each int8 value as an output."""
    from multiverse_jax.exporting.tflite.flatbuffer import serialized

    def in_float(node: Node, readers: object) -> Node:
        if node.op == "input":
            return node.having(int8=False).then("dequantize", int8=False)
        if node.op in ("quantize", "dequantize"):
            return Node("reshape", node.inputs, node.shape, {"int8": False})
        return node.having(int8=False)

    nodes = [node for node in ordered(graph) if node["int8"] and node.inputs]
    if has_ranges(graph):
        return {x: ends_of(x) for x in nodes if is_scaled(x)}
    watched = {str(index): node for index, node in enumerate(nodes)}
    ends = np.array(
        [
            [(results[name].min(), results[name].max()) for name in watched]
            for results in _each_image(serialized(rewritten(watched, in_float), {}, {}), images)
        ]
    )
    lows, highs = ends[..., 0].min(axis=0).tolist(), ends[..., 1].max(axis=0).tolist()
    given = {node: ends_of(node) for node in nodes if "seen" in node.attributes}
    return dict(zip(nodes, zip(lows, highs, strict=True), strict=True)) | given
