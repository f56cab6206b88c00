"""Giving a stored model its user's trunk again, and noticing if that code has changed."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from flax import traverse_util

from multiverse_jax.config import checked_config
from multiverse_jax.config.fields import flatten
from multiverse_jax.errors import UserError, printable
from multiverse_jax.inference.model import Model
from multiverse_jax.models.classifier import Variables
from multiverse_jax.models.names import TRUNK_NAME, is_built_in
from multiverse_jax.models.vetting import vetted_shapes

_NUMBERS_KEPT = 32
# Of the answer's length. It allows for a trunk that computes in bfloat16, on another device.
_TOLERANCE = 0.03


def answer_of(model: Model) -> list[float]:
    """Part of the embedding of one fixed picture, which the model file keeps."""
    shape = model.preprocessing.image_shape
    picture = np.random.RandomState(0).randint(0, 256, (1, *shape)).astype(np.uint8)
    (embedding,) = model.embed_decoded(picture)
    return embedding[:: math.ceil(len(embedding) / _NUMBERS_KEPT)].tolist()


def with_trunk(model: Model, trunk: type | str, answer: Sequence[float]) -> Model:
    """The class may have moved or been renamed, but must still compute what it did in training."""
    name = model.config.model.name
    if is_built_in(name) or is_built_in(given := TRUNK_NAME.checked("trunk", trunk)):
        return model
    changed = (
        f"The trunk {given} is not the {printable(name)} that {model.file} was trained with: {{}}. "
        "Give the class as it was then, or train the new one in another workdir."
    )
    config = checked_config(flatten(model.config) | {"model.name": given})
    model = dataclasses.replace(model, config=config)
    wanted = _shapes(vetted_shapes(model.classifier, model.preprocessing.image_shape))
    if differing := wanted.items() ^ _shapes(model.variables).items():
        raise UserError(changed.replace("{}", f"they differ in {printable(min(differing)[0])}"))
    if np.linalg.norm(np.subtract(answer_of(model), answer)) > _TOLERANCE * np.linalg.norm(answer):
        raise UserError(changed.replace("{}", "it gives other features from the same weights"))
    return model


def _shapes(variables: Variables) -> dict[str, tuple[int, ...]]:
    flat = traverse_util.flatten_dict(dict(variables), sep="/")
    return {name: array.shape for name, array in flat.items()}
