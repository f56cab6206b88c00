"""A .tflite file as MediaPipe's `ImageClassifier` wants it.

That takes uint8 in three channels, reads every output as a classification, and looks for the
class names in a zip archive at the end of the file, which its own metadata must point to.
"""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from multiverse_jax.exporting.c.text import encoded
from multiverse_jax.exporting.graph import Node, ordered
from multiverse_jax.exporting.tflite.flatbuffer import Tables, packed
from multiverse_jax.exporting.tflite.scales import SIGNED_PIXELS

_LABELS = "labels.txt"
# The shares of red, green and blue in grey, within 0.02% of Pillow's.
_LUMA = np.array([55, 108, 21])
# From MediaPipe's metadata_schema.fbs.
_IMAGE_PROPERTIES, _RGB, _TENSOR_AXIS_LABELS = 2, 1, 2


def converted(content: bytes, class_names: Sequence[str]) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content)
    (graph,), (signature,) = model.subgraphs, model.signatureDefs
    graph.outputs, signature.outputs = graph.outputs[:1], signature.outputs[:1]
    tables = Tables.of(model)
    _take_rgb(model, tables)
    metadata = np.frombuffer(_metadata(), np.uint8)
    model.metadata.append(schema.MetadataT("TFLITE_METADATA", tables.buffer(metadata)))

    file = io.BytesIO(packed(model, tables))
    with zipfile.ZipFile(file, "a") as archive:
        lines = (" ".join(name.splitlines()) + "\n" for name in class_names)
        archive.writestr(zipfile.ZipInfo(_LABELS), encoded("".join(lines)))
    return file.getvalue()


def _take_rgb(model: Any, tables: Tables) -> None:
    """Puts operators in front, which make the file's own input from uint8 RGB."""
    (graph,), (signature,) = model.subgraphs, model.signatureDefs
    (own,) = graph.inputs
    *sides, channels = graph.tensors[own].shape.tolist()
    is_signed = graph.tensors[own].type == schema.TensorType.INT8
    if channels == 3 and not is_signed:
        return
    x = Node("input", (), (*sides, 3), {"int8": False}).then("quantize", int8=True)
    if channels == 1:
        kernel = _LUMA.reshape(1, 1, 3, 1)
        weights = {"kernel": kernel, "scale": 1 / kernel.sum(axis=2).ravel(), "bias": np.zeros(1)}
        layout = {"strides": (1, 1), "dilation": (1, 1), "groups": 1, "same": False}
        x = Node("conv", (x,), (*sides, 1), {**weights, **layout, "int8": True})
        x = x if is_signed else x.then("quantize", int8=True)

    images, *front = ordered({"pixels": x})
    tables.scales = dict.fromkeys(front, SIGNED_PIXELS)
    graph.tensors[own].name = None
    tables.add(images, "images")
    for node in front:
        tables.add(node, None)
    tables.operators[-1].outputs = [own]
    graph.operators = tables.operators + graph.operators
    graph.inputs = [tables.indices[images]]
    signature.inputs[0].tensorIndex = tables.indices[images]


def _metadata() -> bytes:
    """A `ModelMetadata`. Each table is given by the numbers of its fields."""
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], enums: dict[int, int] | None = None) -> int:
        builder.StartObject(8)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, value in (enums or {}).items():
            builder.PrependInt8Slot(field, value, 0)
        return builder.EndObject()

    def list_of(offset: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    text = builder.CreateString
    content = table({1: table({}, {0: _RGB})}, {0: _IMAGE_PROPERTIES})
    image = table({0: text("images"), 3: content})
    labels = table({0: text(_LABELS)}, {2: _TENSOR_AXIS_LABELS})
    probabilities = table({0: text("probabilities"), 6: list_of(labels)})
    subgraph = table({2: list_of(image), 3: list_of(probabilities)})
    builder.Finish(table({3: list_of(subgraph), 7: text("1.0.0")}), file_identifier=b"M001")
    return bytes(builder.Output())
