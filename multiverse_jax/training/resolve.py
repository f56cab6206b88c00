"""From a request to a complete config. Nothing later sees `auto`, and nothing later chooses."""

import logging
import math
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config, flatten
from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.data.survey import Survey, choose_input
from multiverse_jax.inference.model import Model
from multiverse_jax.rules import AUTO, Choice
from multiverse_jax.training.distilling import Teacher
from multiverse_jax.training.finetuning import base_digest, check_fixed

logger = logging.getLogger(__name__)

_FROM_THE_DATA = {"data.image_size", "data.channels", "train.batch_size", "train.epochs"}
# The fewest and the most epochs that are chosen, at this budget of images.
_EPOCHS, _USUAL_BUDGET = (15, 100), 120_000


def resolve(
    request: ConfigDict, survey: Survey, base: Model | None = None, teacher: Teacher | None = None
) -> ConfigDict:
    """The request with every choice made, and listed with its reason in the field `choices`.

    A config that is resolved already stays as it is, so a stored run keeps its choices.

    Args:
        request: A config in which some fields may be `auto`.
        survey: Of its data.
        base: The model that it fine-tunes.
        teacher: What it learns from.
    """
    config = request
    if base:
        # A frozen trunk is fixed whole, so the names that a recipe has for its own do not matter.
        if not config.finetune.freeze:
            check_fixed(config.finetune.fixed, base)
        # The embedding and the head stay the config's own.
        trunk = flatten({"model": base.config.model}) | {"model.embedding": config.model.embedding}
        config = _with(config, _for_base(config, base))
        config = checked_config(config, trunk, {"finetune.digest": base_digest(base)})
    if teacher:
        config = checked_config(config, {"distill.digest": teacher.digest})
    config = _with(config, choose_input(survey.shapes, config.data))
    unlabelled = len(teacher.unlabelled.files) if teacher and teacher.unlabelled else 0
    return _with(config, _length(config.train, survey.train_count, unlabelled))


def reopened(config: ConfigDict) -> ConfigDict:
    """With `auto` again in each field that was chosen from the data."""
    values = flatten(config)
    chosen = {field for field, value, _ in config.choices if values.get(field) == value}
    return checked_config(config, dict.fromkeys(chosen & _FROM_THE_DATA, AUTO))


def log_choices(config: ConfigDict) -> None:
    for field, value, reason in config.choices:
        logger.info("Chose %s=%s. %s", field, value, reason)


def _with(config: ConfigDict, choices: Iterator[Choice]) -> ConfigDict:
    """With those values, and the reasons for them. Those for a value since overridden go."""
    values = flatten(config)
    made = [
        Choice(field, SCHEMA[field].rule.checked(field, value), reason)
        for field, value, reason in choices
        if value != values[field]
    ]
    changes = {field: value for field, value, _ in made}
    values |= changes
    rows = (*(row for row in config.choices if values.get(row[0]) == row[1]), *made)
    return config if rows == config.choices else checked_config(config, changes, {"choices": rows})


def _for_base(config: ConfigDict, base: Model) -> Iterator[Choice]:
    given, reason = base.preprocessing, "The starting model was trained so."
    yield Choice("model.name", base.config.model.name, "This is the starting model's trunk.")
    if config.data.image_size == AUTO:
        yield Choice("data.image_size", max(given.height, given.width), reason)
    yield Choice("data.channels", given.channels, reason)
    yield Choice("data.standardize", given.standardize, reason)
    yield Choice("data.whiten", bool(given.whitening), reason)
    if config.finetune.freeze:
        reason = "A frozen trunk's features are computed once, so there is no augmentation."
        for name, value in config.augment.items():
            yield Choice(f"augment.{name}", type(value)(), reason)


def _length(train: ConfigDict, labelled: int, unlabelled: int) -> Iterator[Choice]:
    count = labelled + unlabelled
    if train.batch_size == AUTO:
        # A batch larger than the labelled images is refused, however many others there are.
        batch_size = min(choose_batch_size(count), labelled)
        yield Choice("train.batch_size", batch_size, f"It suits {count:,} training images.")
    if train.epochs == AUTO:
        reason = f"It suits {count:,} training images and a train.budget of {train.budget:,}."
        yield Choice("train.epochs", choose_epochs(count, train.budget), reason)


def choose_batch_size(images: int) -> int:
    """
    >>> [choose_batch_size(images) for images in (5, 100, 2000, 10_000, 50_000)]
    [5, 16, 32, 64, 128]
    """
    return min(images, 16 << int(np.searchsorted([250, 5000, 20_000], images)))


def choose_epochs(images: int, budget: int = _USUAL_BUDGET) -> int:
    """Enough to see `budget` images, within bounds that widen as that leaves its usual value.

    >>> [choose_epochs(images) for images in (100, 2000, 50_000)]
    [100, 60, 15]
    >>> [choose_epochs(images, budget=24_000) for images in (100, 2000, 50_000)]
    [100, 12, 3]
    """
    share = budget / _USUAL_BUDGET
    fewest, most = math.ceil(_EPOCHS[0] * min(share, 1)), _EPOCHS[1] * max(share, 1)
    return int(np.clip(round(budget / images), fewest, most))
