"""An ONNX file, which runs without JAX."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting import kernels, precision
from multiverse_jax.exporting.balancing import balanced, few_of
from multiverse_jax.exporting.graph import Graph, Node, Readers, fused, rewritten, working_memory
from multiverse_jax.exporting.program import Results

# Those of ONNX 1.13, so that runtimes from 2023 on can load the file.
_OPSET, _IR_VERSION = 18, 8


def require_libraries() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError:
        raise UserError("ONNX needs the onnx extra (pip install onnx onnxruntime).") from None


def written(
    graph: Graph, about: Mapping[str, Any], calibration: np.ndarray | None = None
) -> tuple[bytes, int]:
    """The file, in int8 if there are images to calibrate on, and its working memory."""
    import onnx

    from multiverse_jax.exporting.onnx.operators import Writer
    from multiverse_jax.exporting.onnx.quantizing import WEIGHT_LEVELS, quantized

    int8, graph = calibration is not None, rewritten(graph, _oppose_colours)
    if calibration is not None:
        graph = balanced(graph, lambda x: run(written(x, {})[0], few_of(calibration)))
    graph = kernels.for_int8(graph, WEIGHT_LEVELS) if int8 else kernels.for_float(graph)
    writer = Writer(graph := precision.marked(graph, int8))
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    model = onnx.helper.make_model(writer.proto, ir_version=_IR_VERSION, opset_imports=opsets)
    if calibration is not None:
        model = quantized(model, writer.in_int8, calibration, writer.ranges)
    model.producer_name, model.producer_version = "multiverse_jax", ""
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model.SerializeToString(), working_memory(fused(graph))


def run(content: bytes, images: np.ndarray) -> Results:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    each = [session.run(None, {"images": images[i : i + 16]}) for i in range(0, len(images), 16)]
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, map(np.concatenate, zip(*each, strict=True)), strict=True))


def _oppose_colours(node: Node, readers: Readers) -> Node | None:
    """Negates green, and its weights in the first layer, which changes no result.

    Quantised to 8 bits by others, that layer would overflow the 16 bits in which onnxruntime adds
    neighbouring products on many x86 processors, since a bright pixel is bright in every colour.
    """
    if node.op != "conv" or (x := node.inputs[0]).op != "affine" or node["groups"] > 1:
        return None
    if (pixels := x.inputs[0]).op != "input" or x.shape[-1] != 3:
        return None
    sign = np.array([1, -1, 1], np.float32)
    opposed = pixels.affine(x["scale"] * sign, x["bias"] * sign).having(**x.seen_times(sign))
    return node.on(opposed).having(kernel=node["kernel"] * sign[:, None])
