"""Cutting a model's embedding to its leading dimensions."""

import dataclasses
import numbers

import numpy as np

from multiverse_jax.config import checked_config
from multiverse_jax.data.inputs import as_images
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Images, Model, refuse_unreadable

# The decomposition takes time in the square of this, or of the embedding's width if that is less.
MOST_IMAGES = 5000


def cut(model: Model, images: Images, dimensions: int, centred: bool = False) -> Model:
    """An ordinary model whose embedding is the leading `dimensions` of this one's.

    Its head is fitted by least squares to the old one's logits. It has no threshold, since its
    cosines differ.

    Args:
        model: Its copies are averaged.
        images: Up to 5,000 unlabelled examples, and more than `dimensions`. The directions kept
            are those along which their embeddings are largest.
        dimensions: At most the width of the embedding.
        centred: Whether to take away the mean embedding first, as PCA does.
    """
    model, inputs = model.averaged(), as_images(images, model.preprocessing)
    width = model.params["head"]["kernel"].shape[1]
    if not (isinstance(dimensions, numbers.Integral) and 1 <= dimensions <= width):
        raise UserError(f"This embedding can be cut to 1 to {width} dimensions, not {dimensions}.")
    if not dimensions < len(inputs) <= MOST_IMAGES:
        raise UserError(
            f"A cut to {dimensions:,} dimensions needs more images than that, and at most "
            f"{MOST_IMAGES:,}, not {len(inputs):,}."
        )
    embeddings, log_p = (
        np.concatenate(batches, dtype=np.float64)
        for batches in zip(*model.batches(inputs), strict=True)
    )
    refuse_unreadable(inputs)

    mean = embeddings.mean(axis=0) if centred else np.zeros(width)
    embeddings -= mean
    directions = np.linalg.svd(embeddings, full_matrices=False).Vh[:dimensions].T
    # Log-probabilities are the logits, less a constant for each image.
    logits = log_p - log_p.mean(axis=1, keepdims=True)
    kept = embeddings @ directions
    head = np.linalg.lstsq(np.column_stack([kept, np.ones(len(kept))]), logits, rcond=1e-6)[0]

    kernel, bias = directions, -mean @ directions
    if old := model.params.get("embedding"):
        kernel, bias = old["kernel"][0] @ kernel, old["bias"][0] @ directions + bias
    top = {"embedding": _layer(kernel, bias), "head": _layer(head[:-1], head[-1])}
    config = checked_config(model.config, {"model.embedding": dimensions, "head.cosine_scale": 0})
    variables = {**model.variables, "params": {**model.params, **top}}
    return dataclasses.replace(model, config=config, variables=variables, threshold=None)


def _layer(kernel: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
    return {"kernel": np.array([kernel], np.float32), "bias": np.array([bias], np.float32)}
