"""StableHLO, as `jax.export` serialises it."""

import json

import jax
import numpy as np

from multiverse_jax.exporting.program import Results, description, program
from multiverse_jax.inference.model import Model


def to_bytes(model: Model) -> bytes:
    # The format has no place for metadata, so that is a constant output: JSON, as bytes.
    about = np.frombuffer(json.dumps(description(model)).encode(), np.uint8)
    compute = program(model)

    def of_one(image: jax.Array) -> Results:
        return jax.tree.map(lambda batch: batch[0], compute(image[None]))

    # Mapped over the batch, since a trunk that asks for `len(images)` cannot take a symbolic size.
    described = jax.jit(lambda images: jax.vmap(of_one)(images) | {"description": about})
    shape = (*jax.export.symbolic_shape("batch"), *model.preprocessing.image_shape)
    export = jax.export.export(described, platforms=("cpu", "cuda", "tpu"))
    exported = export(jax.ShapeDtypeStruct(shape, np.uint8))
    return bytes(exported.serialize())


def run(content: bytes, images: np.ndarray) -> Results:
    return jax.device_get(jax.export.deserialize(bytearray(content)).call(images))
