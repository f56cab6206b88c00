"""An ONNX model in int8, by onnxruntime's quantiser."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from multiverse_jax.exporting.graph import content_key

# onnxruntime adds pairs of products in 16 bits on x86 processors without VNNI, and weights that
# use all 8 bits overflow those.
WEIGHT_LEVELS = 64
# Those that onnxruntime runs in int8.
_TYPES = [
    *("Conv", "Gemm", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat", "Pad"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Reshape", "Flatten"),
]


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._feeds = ({"images": image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantized(
    model: onnx.ModelProto,
    operators: Sequence[str],
    images: np.ndarray,
    ranges: Mapping[str, tuple[float, float]],
) -> onnx.ModelProto:
    """With the named operators in int8. Values that have no `ranges` get those on `images`."""
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for name, (low, high) in ranges.items()
    }

    # Its advice to fold batch norms first would untie the kernels, and the others are folded.
    def is_news(record: logging.LogRecord) -> bool:
        return "pre-processing" not in record.getMessage()

    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addFilter(is_news)
    # It logs through the root logger, which would otherwise give itself a handler for good.
    root.addHandler(placeholder)
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(model, source)
            quantization.quantize_static(
                source,
                result,
                _Images(images),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                # The softmax stays in float, but onnxruntime 1.20 needs its range.
                op_types_to_quantize=[*_TYPES, "Softmax"],
                nodes_to_quantize=list(operators),
                extra_options={"TensorQuantOverrides": overrides},
            )
            return _without_repeats(onnx.load(result))
    finally:
        root.removeFilter(is_news)
        root.removeHandler(placeholder)


def _without_repeats(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each use of a tied kernel was quantised by itself, to the same whole numbers."""
    first: dict[str, str] = {}
    kept = {
        tensor.name: first.setdefault(content_key(numpy_helper.to_array(tensor)), tensor.name)
        for tensor in model.graph.initializer
    }
    for operator in model.graph.node:
        operator.input[:] = [kept.get(name, name) for name in operator.input]
    for tensors in (model.graph.initializer, model.graph.value_info):
        for index in reversed(range(len(tensors))):
            if kept.get(name := tensors[index].name, name) != name:
                del tensors[index]
    return model
