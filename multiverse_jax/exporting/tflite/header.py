"""The bytes of a .tflite file as a C header, for a sketch or firmware with TFLite Micro."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.c import text
from multiverse_jax.exporting.c.memory import Blocks

_FIRST_LINE = "/* A model for TFLite Micro, written by multiverse_jax. */"
# Those for which TFLite Micro, and Arduino's copy of it, has a kernel for int8 alone.
_WITH_INT8_KERNELS = ("ADD", "AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D")
# The bytes of TFLite Micro's own records in its arena, rounded up from those of a 64-bit build.
_RECORDS, _OPERATOR_RECORD, _FILTER_RECORD = 1536, 224, 10


def c_header(stem: str, content: bytes, about: Mapping[str, Any]) -> bytes:
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content)
    values = {"operators": _operators(model), "arena_size": arena_size(model), "content": content}
    values |= {"first_line": _FIRST_LINE, "rule": about.get("known")}
    return text.filled("tflite.h", stem, **about, **values)


def is_own_header(file: Path) -> bool:
    return text.starts_with(file, _FIRST_LINE)


def arena_size(model: Any) -> int:
    """Its values, placed as TFLite Micro places them, and room for records and scratch."""
    from ai_edge_litert.schema_py_generated import TensorType

    (graph,) = model.subgraphs
    uses = [graph.inputs, *([*x.inputs, *x.outputs] for x in graph.operators), graph.outputs]
    sizes, filters, scratch = [], 0, 0
    for index, tensor in enumerate(graph.tensors):
        if tensor.buffer and len(tensor.shape) == 4:
            filters += max(tensor.shape[0], tensor.shape[3] * (tensor.shape[0] == 1))
            scratch = max(scratch, 4 * math.prod(tensor.shape[1:]))
        elif not tensor.buffer:
            times = [time for time, used in enumerate(uses) if index in used]
            size = math.prod(tensor.shape) * (4 if tensor.type == TensorType.FLOAT32 else 1)
            sizes.append(np.zeros(len(uses), int))
            sizes[-1][times[0] : times[-1] + 1] = -(-size // 16) * 16
    blocks = Blocks()
    for each in sorted(sizes, key=np.max, reverse=True):
        blocks.place(each)
    records = _RECORDS + _OPERATOR_RECORD * len(graph.operators) + _FILTER_RECORD * filters
    return math.ceil((blocks.size + records + scratch) / 1024) * 1024


def _operators(model: Any) -> dict[str, str]:
    """The resolver's method for each operator, and what to give it."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator, TensorType

    names = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
    (graph,), types = model.subgraphs, dict[str, set[int]]()
    for operator in graph.operators:
        name = names[model.operatorCodes[operator.opcodeIndex].builtinCode]
        types.setdefault(name, set()).add(graph.tensors[operator.inputs[0]].type)
    if "GELU" in types:
        raise UserError("This model uses GELU, which TFLite Micro does not have. Add --int8.")
    methods = {}
    for name in sorted(types):
        title = name.title().replace("_", "").replace("Padv2", "PadV2")
        is_int8 = name in _WITH_INT8_KERNELS and types[name] == {TensorType.INT8}
        methods[f"Add{title}"] = f"tflite::Register_{name}_INT8()" if is_int8 else ""
    return methods
