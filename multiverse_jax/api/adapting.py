"""`enroll` and `cut`: a new model from an old one and some images, with no training."""

import dataclasses
import logging
import math
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from multiverse_jax import rules
from multiverse_jax.api.models import AnyModel, as_model, reading_as
from multiverse_jax.api.results import Figures
from multiverse_jax.data.examples import label_names, labelled_examples, spelt_as
from multiverse_jax.data.inputs import as_images, refuse_unreadable
from multiverse_jax.data.learnt import Learnt, Marks
from multiverse_jax.data.sources.named_files import class_name, usual_spellings
from multiverse_jax.errors import UserError, listed
from multiverse_jax.evaluation.arrays import as_finite
from multiverse_jax.inference.cutting import MOST_IMAGES, cut_decoded
from multiverse_jax.inference.model import Images, Model, holds_model, write_model
from multiverse_jax.inference.predicting import listed_images
from multiverse_jax.inference.recognising import (
    MOST_STRANGERS,
    Examples,
    classes_after,
    enrolled,
)
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import AnyPath

logger = logging.getLogger(__name__)

_RATE = rules.real("a number above 0 and below 1", lambda rate: 0 < rate < 1)
_DECODED_AT_ONCE = 512


def enroll(
    model: AnyModel,
    images: Images | None = None,
    labels: Any = None,
    *,
    false_accept_rate: float | None = None,
    strangers: Images | None = None,
    remove: str | int | Iterable[str | int] = (),
    replace: bool = False,
    reading: Mapping[str, Any] | None = None,
    output: AnyPath | None = None,
) -> Model:
    """Makes a model whose classes are those of a few examples, with no training.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name. One that was enrolled keeps its
            classes and their examples. Any other gives only its embedding.
        images (EXAMPLES): Labelled images, in any form that `data.path` takes. Of splits, the
            training split is used.
        labels (NAME): The class of all the examples, which can then be any images.
        false_accept_rate (RATE): The share of strangers to accept; by default 0.05, or what was
            last asked of this model.
        strangers: Images of none of the classes, which set the threshold. Of over 5,000, a fixed
            sample is read.
        remove (NAME): An enrolled class to leave out.
        replace: Drops the earlier examples of each class that is given examples now.
        reading: The `data` fields that say how to read a folder or a table, as in
            `{"class_depth": 2}`. By default they are the model's.
        output (FILE.safetensors): Where to save the new model.

    Returns:
        The model, whose `result` says how the threshold was set, and how far to trust it.

    Note:
        `labels` may also have a name or a number for each image, in a list or in a dict by path.
    """
    # The new model keeps these fields, so that `evaluate` reads like data alike.
    model = reading_as(model, reading)
    file = checked_output(output, [".safetensors"], model.files, holds_model) if output else None
    if (rate := false_accept_rate) is not None:
        rate = _RATE.checked("false_accept_rate", rate)
    examples, classes = _examples(model, images, labels)
    if isinstance(remove, str) or not isinstance(remove, Iterable):
        remove = [remove]
    removed = [class_name(str(name)) for name in remove]
    if model.config.data.merge_spellings:
        usual = usual_spellings(classes, "the examples")
        earlier = model.class_names if model.enrolment else ()
        classes, removed = spelt_as(earlier, classes, usual), spelt_as(earlier, removed, {})
    names = classes_after(model, classes, removed)
    others = None if strangers is None else _strangers(strangers, examples)

    far = None if others is None else as_finite(model.embed(others), "embeddings")
    embeddings, marks = _embedded_and_marked(model, examples)
    hashes = np.concatenate([np.zeros(0, np.uint64), *(some.hashes for some in marks)])
    new, figures = enrolled(model, names, Examples(embeddings, classes, hashes), far, rate, replace)
    result = Figures(output=str(file)) if file else Figures()
    result.update(classes=len(names), enrolled=len(set(classes)), images=len(classes), **figures)
    _warn_if_unsure(result)
    # Strangers have no class, and change no prediction, so they may still be scored.
    learnt = model.learnt | Learnt.marked(model.preprocessing, *marks)
    new = dataclasses.replace(new, result=result, learnt=learnt)
    if file:
        write_model(new, file)
    return new


def _examples(model: Model, images: Images, labels: Any) -> tuple[Sequence[Images], list[str]]:
    if images is None:
        if not model.enrolment or labels is not None:
            raise UserError("Give the examples: one or more images of each class.")
        return [], []
    if labels is None:
        if isinstance(images, list) and images and all(isinstance(i, str) for i in images):
            if len(images) > 1:
                raise UserError(
                    "Give one folder or table of classes, or images with --label=NAME (labels=)."
                )
            (images,) = images
        return labelled_examples(images, model.config.data)
    items = listed_images(images)
    return items, label_names(labels, items)


def _embedded_and_marked(
    model: Model, examples: Sequence[Images]
) -> tuple[np.ndarray, list[Marks]]:
    inputs = as_images(examples, model.preprocessing)
    embeddings, marks = [np.zeros((0, model.embedding_size), np.float32)], []
    for first in range(0, len(inputs), _DECODED_AT_ONCE):
        images = inputs[first : first + _DECODED_AT_ONCE]
        embeddings.append(model.embed_decoded(images))
        marks.append(Marks.of(images))
    refuse_unreadable(inputs)
    return as_finite(np.concatenate(embeddings), "embeddings"), marks


def _strangers(strangers: Images, examples: Sequence[Images]) -> Sequence[Images]:
    items: Images = listed_images(strangers)
    if not len(items):
        raise UserError("No strangers were given.")
    if both := sorted(_files(items) & _files(examples)):
        raise UserError(f"Some strangers are examples too: {listed(both, 3)}. Keep them apart.")
    return _sample(items, MOST_STRANGERS)


def _sample(items: Images, most: int) -> Images:
    if len(items) <= most:
        return items
    rows = random.Random(0).sample(range(len(items)), most)
    return np.asarray(items)[rows] if hasattr(items, "shape") else [items[n] for n in rows]


def _files(items: Sequence[Images]) -> set[str]:
    return {os.path.realpath(item) for item in items if isinstance(item, str | os.PathLike)}


def _warn_if_unsure(result: Figures) -> None:
    if not result["threshold_measured"]:
        asked, (_, highest) = result["false_accept_rate"], result["false_accept_interval"]
        logger.warning(
            "There is too little to measure a rate of %s, so the threshold is a cautious estimate, "
            "which may still accept %s of strangers. Give at least %s images with --strangers.",
            f"{100 * asked:.3g}%",
            f"{100 * highest:.2g}%",
            f"{math.ceil(1 / asked):,}",
        )
    if (accepted := result["true_accept_rate"]) is not None and accepted < 0.5:
        logger.warning(
            "Only %s of the examples would be known from the others of their class. Check that no "
            "stranger is of an enrolled class. More examples, more strangers, or a model that "
            "suits these images better will help.",
            f"{accepted:.0%}",
        )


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
    items = _sample(listed_images(images), MOST_IMAGES)
    shorter = cut_decoded(model, as_images(items, model.preprocessing), dimensions, centred)
    result = Figures(output=str(file)) if file else Figures()
    result.update(dimensions=dimensions, images=len(items), num_params=shorter.num_params)
    shorter = dataclasses.replace(shorter, threshold=threshold, result=result)
    if file:
        write_model(shorter, file)
    return shorter
