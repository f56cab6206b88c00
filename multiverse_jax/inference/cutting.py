"""Cutting a model's embedding to its leading dimensions."""

import numbers

import numpy as np

from multiverse_jax.config import checked_config
from multiverse_jax.data.inputs import FileImages, refuse_unreadable
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.inference.model import Model

# The decomposition takes time in the square of this, or of the embedding's width if that is less.
MOST_IMAGES = 5000


def cut_decoded(
    model: Model, inputs: np.ndarray | FileImages, dimensions: int, centred: bool
) -> Model:
    """Does the work of `multiverse_jax.cut`, on images that are cropped and resized already."""
    model = model.averaged()
    width = model.embedding_size
    if not (isinstance(dimensions, numbers.Integral) and 1 <= dimensions <= width):
        raise UserError(f"This embedding can be cut to 1 to {width} dimensions, not {dimensions}.")
    if len(inputs) <= dimensions:
        raise UserError(
            f"A cut to {dimensions:,} dimensions needs more images than that, not {len(inputs):,}."
        )
    embeddings = model.embed_decoded(inputs).astype(np.float64)
    refuse_unreadable(inputs)

    mean = embeddings.mean(axis=0)
    origin = mean if centred else np.zeros(width)
    directions = np.linalg.svd(embeddings - origin, full_matrices=False).Vh[:dimensions].T
    kernel, bias = directions, -origin @ directions
    if old := model.params.get("embedding"):
        kernel, bias = old["kernel"][0] @ kernel, old["bias"][0] @ directions + bias

    columns, offsets = _linear_head(model, embeddings)
    # What is cut away is taken at its mean.
    lost = mean - directions @ ((mean - origin) @ directions)
    head = _layer(directions.T @ columns, offsets + lost @ columns)
    top = {"embedding": _layer(kernel, bias), "head": head}
    config = checked_config(model.config, {"model.embedding": dimensions, "head.cosine_scale": 0})
    variables = {**model.variables, "params": {**model.params, **top}}
    return model.with_other_embedding(config=config, variables=variables)


def _linear_head(model: Model, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cosine head is taken at the embeddings' mean length, which changes no predicted class."""
    head, scale = model.params["head"], model.config.head.cosine_scale
    if not scale:
        return head["kernel"][0], head["bias"][0]
    length = np.linalg.norm(embeddings, axis=1).mean() or 1.0
    columns = unit_rows(head["kernel"][0].T).T * scale / length
    return columns, np.zeros(columns.shape[1])


def _layer(kernel: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
    return {"kernel": np.array([kernel], np.float32), "bias": np.array([bias], np.float32)}
