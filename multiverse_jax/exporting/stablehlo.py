"""StableHLO, as `jax.export` serialises it."""

import json

import jax
import numpy as np

from multiverse_jax.exporting.program import Results, any_batch, description, program
from multiverse_jax.inference.model import Model


def to_bytes(model: Model) -> bytes:
    # The format has no place for metadata, so that is a constant output: JSON, as bytes.
    about = np.frombuffer(json.dumps(description(model)).encode(), np.uint8)
    compute = program(model)
    described = jax.jit(lambda images: compute(images) | {"description": about})
    exported = jax.export.export(described, platforms=("cpu", "cuda", "tpu"))(any_batch(model))
    return bytes(exported.serialize())


def run(content: bytes, images: np.ndarray) -> Results:
    return jax.device_get(jax.export.deserialize(bytearray(content)).call(images))
