"""An ONNX file, which runs without JAX."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.program import Results, any_batch, description, program
from multiverse_jax.inference.model import Model

# Those of ONNX 1.13, so that runtimes from 2023 on can load the file.
_OPSET, _IR_VERSION = 18, 8
_OUTPUTS = ("probabilities", "embeddings")


def to_bytes(model: Model) -> bytes:
    onnx, _ = _libraries()
    from multiverse_jax.exporting.onnx_graph import graph_of

    def outputs(images: jax.Array) -> list[jax.Array]:
        results = program(model)(images)
        return [results[name] for name in _OUTPUTS]

    traced = jax.make_jaxpr(outputs)(any_batch(model))
    proto = onnx.helper.make_model(
        graph_of(traced, "images", _OUTPUTS),
        producer_name="multiverse_jax",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
    about = {name: json.dumps(value) for name, value in description(model).items()}
    onnx.helper.set_model_props(proto, about)
    return proto.SerializeToString()


def run(file: Path, images: np.ndarray) -> Results:
    _, onnxruntime = _libraries()
    session = onnxruntime.InferenceSession(file.read_bytes(), providers=["CPUExecutionProvider"])
    return dict(zip(_OUTPUTS, session.run(_OUTPUTS, {"images": images}), strict=True))


def _libraries() -> tuple[Any, Any]:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise UserError("ONNX needs the onnx extra (pip install onnx onnxruntime).") from None
    return onnx, onnxruntime
