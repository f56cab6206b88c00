"""`cut`."""

import dataclasses
import random

import numpy as np

from multiverse_jax import rules
from multiverse_jax.api.models import AnyModel, as_model
from multiverse_jax.api.results import Figures
from multiverse_jax.data.inputs import as_images
from multiverse_jax.inference.cutting import MOST_IMAGES, cut_decoded
from multiverse_jax.inference.model import Images, Model, holds_model, write_model
from multiverse_jax.inference.predicting import listed_images
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import AnyPath


def cut(
    model: AnyModel,
    images: Images,
    dimensions: int,
    centred: bool = False,
    threshold: float | None = None,
    output: AnyPath | None = None,
) -> Model:
    """Makes a model whose embedding is the leading dimensions of another's.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name. Its copies are averaged.
        images: Typical images, more of them than dimensions. Of over 5,000, a fixed sample is read.
        dimensions: How many to keep.
        centred: Takes away the mean embedding first, as PCA does.
        threshold (COSINE): To store for `verify`, since the old one no longer holds.
        output (FILE.safetensors): Where to save the new model.

    Returns:
        The model, whose `result` describes the cut.
    """
    model = as_model(model)
    file = checked_output(output, [".safetensors"], model.files, holds_model) if output else None
    if threshold is not None:
        threshold = rules.COSINE.checked("threshold", threshold)
    items: Images = listed_images(images)
    if len(items) > MOST_IMAGES:
        rows = random.Random(0).sample(range(len(items)), MOST_IMAGES)
        items = np.asarray(items)[rows] if hasattr(items, "shape") else [items[n] for n in rows]
    shorter = cut_decoded(model, as_images(items, model.preprocessing), dimensions, centred)
    result = Figures(output=str(file)) if file else Figures()
    result.update(dimensions=dimensions, images=len(items), num_params=shorter.num_params)
    shorter = dataclasses.replace(shorter, threshold=threshold, result=result)
    if file:
        write_model(shorter, file)
    return shorter
