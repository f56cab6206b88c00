"""A prepared graph as the bytes of a .tflite file."""

import json
from collections.abc import Mapping
from typing import Any, Self

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, Node, content_key, ordered
from multiverse_jax.exporting.tflite.operators import laid_out, operator_of, version_of
from multiverse_jax.exporting.tflite.scales import PIXELS, Scale, filter_steps


def serialized(graph: Graph, scales: Mapping[Node, Scale], about: Mapping[str, Any]) -> bytes:
    """Nodes that have no scale are float. `about` becomes the metadata."""
    file, names = Tables(scales), {node: name for name, node in graph.items()}
    for node in ordered(graph):
        file.add(node, "images" if node.op == "input" else names.get(node))
    (images,) = (index for node, index in file.indices.items() if node.op == "input")
    outputs = {name: file.indices[node] for name, node in graph.items()}
    signature = schema.SignatureDefT(
        inputs=[schema.TensorMapT("images", images)],
        outputs=[schema.TensorMapT(*item) for item in outputs.items()],
        signatureKey="serving_default",
    )
    main = schema.SubGraphT(file.tensors, [images], list(outputs.values()), file.operators, "main")
    metadata = [schema.MetadataT(name, file.buffer(x)) for name, x in _metadata(about).items()]
    model = schema.ModelT(
        version=3,
        subgraphs=[main],
        description="multiverse_jax",
        metadata=metadata,
        signatureDefs=[signature],
    )
    return packed(model, file)


def packed(model: Any, tables: "Tables") -> bytes:
    model.buffers = tables.buffers
    model.operatorCodes = [
        # Readers from before there were 127 operators look at the first field.
        schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code)
        for code, version in tables.codes
    ]
    builder = _Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _metadata(about: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """JSON, but for the rule's arrays, which as text would be a sixth of a small model's file."""
    texts, arrays = dict(about), {}
    if "known" in about:
        texts["known"] = rule = dict(about["known"])
        arrays = {f"known_{n}": np.array(rule.pop(n), np.int8) for n in ("centres", "directions")}
    return {n: np.frombuffer(json.dumps(x).encode(), np.uint8) for n, x in texts.items()} | arrays


class _Builder(flatbuffers.Builder):
    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[str, int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:  # noqa: N802
        """Equal vectors are stored once. Zero points alone would take 16 bytes for each filter."""
        if (key := content_key(x)) not in self._vectors:
            if x.dtype == np.uint8:
                # Runtimes compute on weights where they lie, and the schema asks for this.
                self.Prep(16, x.nbytes)
            self._vectors[key] = super().CreateNumpyVector(x)
        return self._vectors[key]


class Tables:
    """The lists that a file is made of, to which nodes are added."""

    def __init__(self, scales: Mapping[Node, Scale]) -> None:
        self.scales = scales
        self.tensors: list[schema.TensorT] = []
        self.operators: list[schema.OperatorT] = []
        # The first buffer is empty, and stands for none.
        self.buffers = [schema.BufferT()]
        self.codes: dict[tuple[int, int], int] = {}
        self.indices: dict[Node, int] = {}
        self._stored: dict[str, int] = {}

    @classmethod
    def of(cls, model: Any) -> Self:
        """With a file's tensors, buffers and codes, and none of its operators."""
        tables = cls({})
        tables.tensors, tables.buffers = model.subgraphs[0].tensors, model.buffers
        tables.codes = {(x.builtinCode, x.version): i for i, x in enumerate(model.operatorCodes)}
        return tables

    def add(self, node: Node, name: str | None) -> None:
        scale = self.scales.get(node)
        if node.op == "constant":
            self.indices[node] = self._values(node["value"], scale)
            return
        dtype = "int8" if scale else "uint8" if node.op == "input" else "float32"
        tensor = _tensor(node.shape, dtype, PIXELS if dtype == "uint8" else scale)
        # Runtimes work out the batch of the values between the input and the outputs.
        if name:
            tensor.name, tensor.shapeSignature = name, np.array([-1, *node.shape[1:]], np.int32)
        self.indices[node] = len(self.tensors)
        self.tensors.append(tensor)
        if node.op != "input":
            self._add_operator(node)

    def buffer(self, array: np.ndarray) -> int:
        """Equal arrays share one, so that a tied kernel is stored once."""
        if (key := content_key(array)) not in self._stored:
            self._stored[key] = len(self.buffers)
            self.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        return self._stored[key]

    def _add_operator(self, node: Node) -> None:
        operator = operator_of(node)
        inputs = [self.indices[x] for x in node.inputs]
        inputs += [self._constant(np.array(value, np.int32)) for value in operator.integers]
        if node.op in WITH_KERNEL:
            inputs += self._weights(node)
        if operator.name == "PADV2":
            inputs.append(self._values(np.array([node["value"]]), self.scales.get(node)))
        code = getattr(schema.BuiltinOperator, operator.name), version_of(node, operator.name)
        added = schema.OperatorT(
            self.codes.setdefault(code, len(self.codes)), inputs, [self.indices[node]]
        )
        if operator.kind:
            added.builtinOptionsType = getattr(schema.BuiltinOptions, f"{operator.kind}Options")
            added.builtinOptions = getattr(schema, f"{operator.kind}OptionsT")(**operator.options)
        self.operators.append(added)

    def _weights(self, node: Node) -> list[int]:
        if node not in self.scales:
            kernel, _ = laid_out(node, node["kernel"] * node["scale"])
            return [self._values(kernel, None), self._values(node["bias"], None)]
        kernel, axis = laid_out(node, node["kernel"].astype(np.int8))
        steps = filter_steps(node, self.scales)
        sum_steps = steps * self.scales[node.inputs[0]].step
        bias = np.round(node["bias"] / sum_steps).astype(np.int32)
        return [self._constant(kernel, steps, axis), self._constant(bias, sum_steps)]

    def _values(self, values: np.ndarray, scale: Scale | None) -> int:
        return self._constant(scale.whole(values) if scale else values.astype(np.float32), scale)

    def _constant(self, array: np.ndarray, scale: Any = None, axis: int = 0) -> int:
        self.tensors.append(_tensor(array.shape, array.dtype.name, scale, axis))
        self.tensors[-1].buffer = self.buffer(array)
        return len(self.tensors) - 1


def _tensor(
    shape: tuple[int, ...], dtype: str, scale: Scale | np.ndarray | None, axis: int = 0
) -> schema.TensorT:
    """`scale` is that of the whole tensor, or the steps of each filter along `axis`."""
    tensor = schema.TensorT(np.array(shape, np.int32), getattr(schema.TensorType, dtype.upper()))
    if scale is not None:
        steps, zero = ([scale.step], scale.zero_point) if isinstance(scale, Scale) else (scale, 0)
        tensor.quantization = schema.QuantizationParametersT(
            scale=np.array(steps, np.float32),
            zeroPoint=np.full(len(steps), zero, np.int64),
            quantizedDimension=axis,
        )
    return tensor
