"""From a request to a complete config. Nothing later sees `auto`, and nothing later chooses."""

import copy
import itertools
import logging
import math
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config, flatten
from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.config.settings import fields_of
from multiverse_jax.data.balancing import PARTLY
from multiverse_jax.data.preprocessing import sides_of
from multiverse_jax.data.probe import ENOUGH_IMAGES, RECOLOURING
from multiverse_jax.data.survey import AS_PUBLISHED, PUBLISHED, Survey, choose_input
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Model
from multiverse_jax.models.classifier import build_model
from multiverse_jax.models.names import averages_places
from multiverse_jax.rules import AUTO, Choice
from multiverse_jax.training.distilling import Teacher
from multiverse_jax.training.finetuning import base_digest, check_fixed
from multiverse_jax.training.fitting_chips import chip_choices
from multiverse_jax.training.warm_start import can_be_grey, starts_warm

logger = logging.getLogger(__name__)

# The fields that are chosen from the data, each with the value that leaves it open.
_FROM_THE_DATA = dict.fromkeys(
    (
        *("data.image_size", "data.channels", "data.fit", "data.pixel_range"),
        *("augment.flip", "augment.colour"),
        *("train.batch_size", "train.epochs", "train.balanced", "train.calibrate"),
    ),
    AUTO,
) | {"distill.spare_teacher": False}
# The largest class over the smallest.
_MOST_INEQUALITY = 5
# If the probe errs so little, no teacher is worth its minutes.
_EASY_ERROR = 0.01
# The fewest and the most epochs that are chosen, at this budget of images.
_EPOCHS, _USUAL_BUDGET = (15, 100), 120_000


def resolve(
    request: ConfigDict,
    survey: Survey,
    base: Model | None = None,
    teacher: Teacher | None = None,
    matched: Model | None = None,
) -> ConfigDict:
    """The request with every choice made, and listed with its reason in the field `choices`.

    A config that is resolved already stays as it is, so a stored run keeps its choices.

    Args:
        request: A config in which some fields may be `auto`.
        survey: Of its data.
        base: The model that it fine-tunes.
        teacher: What it learns from.
        matched: The model whose embedding it learns.
    """
    config = request
    if base:
        # A frozen trunk is fixed whole, so the names that a recipe has for its own do not matter.
        if not config.finetune.freeze:
            check_fixed(config.finetune.fixed, base)
        trunk = {} if starts_warm(config) else _trunk_of(base, config)
        config = _with(config, _for_base(config, base, survey))
        config = checked_config(config, trunk, {"finetune.digest": base_digest(base)})
    elif starts_warm(config):
        config = checked_config(config, {"finetune.digest": ""})
    if matched:
        config = checked_config(config, {"match.digest": base_digest(matched)})
    if teacher:
        config = checked_config(config, {"distill.digest": teacher.digest})
    # The trunk is made only if it matters, since that of a stored run may not be at hand.
    sized = config.data.image_size != AUTO
    shortest = 1 if sized else build_model(config, len(survey.class_names)).trunk.smallest_image
    config = _with(config, choose_input(survey.shapes, config.data, survey.levels, shortest))
    resizable = request.data.image_size == AUTO and (not base or averages_places(config.model.name))
    config = _with(config, chip_choices(config, survey, resizable))
    if base and flatten({"model": config.model}) != _trunk_of(base, config):
        config = _with(config, _for_other_shape(config))
    config = _with(config, _mirroring(config, survey))
    config = _with(config, _recolouring(config, survey))
    config = _with(config, _calibration(config))
    config = _with(config, _balance(config, survey))
    unlabelled = len(teacher.unlabelled.files) if teacher and teacher.unlabelled else 0
    return _with(config, _length(config.train, survey.train_count, unlabelled))


def with_teacher_weighed(request: ConfigDict, survey: Survey) -> ConfigDict:
    """With `distill.spare_teacher` set if the teacher that it would train first cannot help.

    That is the one choice that must be made before the teacher's run, and so before `resolve`.
    """
    distill, probed = request.distill, survey.probed
    easy = probed.images >= ENOUGH_IMAGES and probed.error <= _EASY_ERROR
    if not (easy and distill.check) or distill.images or distill.digest:
        return request
    reason = (
        f"Even a quick test on edges gets {1 - probed.error:.0%} of these images right, so a "
        "teacher would add nothing."
    )
    return _with(request, iter([Choice("distill.spare_teacher", True, reason)]))


def reopened(config: ConfigDict) -> ConfigDict:
    """With each field that was chosen from the data open again."""
    values = flatten(config)
    chosen = {field for field, value, _ in config.choices if values.get(field) == value}
    opened = {field: value for field, value in _FROM_THE_DATA.items() if field in chosen}
    return checked_config(config, opened)


def log_choices(config: ConfigDict) -> None:
    told = (row for row in config.choices if row[2])
    for reason, rows in itertools.groupby(told, lambda row: row[2]):
        settings = (f"{field}={_as_typed(value)}" for field, value, _ in rows)
        logger.info("Chose %s. %s", ", ".join(settings), reason)


def _as_typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _with(config: ConfigDict, choices: Iterator[Choice]) -> ConfigDict:
    """With those values, and the reasons for them. Those for a value since overridden go."""
    values, fields = flatten(config), fields_of(config)
    made = [
        Choice(field, fields[field].rule.checked(field, value), reason)
        for field, value, reason in choices
        if value != values[field]
    ]
    changes = {field: value for field, value, _ in made}
    values |= changes
    rows = (*(row for row in config.choices if values.get(row[0]) == row[1]), *made)
    return config if rows == config.choices else checked_config(config, changes, {"choices": rows})


def _for_base(config: ConfigDict, base: Model, survey: Survey) -> Iterator[Choice]:
    given, reason = base.preprocessing, "The starting model was trained so."
    yield Choice("model.name", base.config.model.name, "This is the starting model's trunk.")
    if config.data.image_size == AUTO:
        yield _size_for_base(config, base, survey)
    if not (starts_warm(config) and can_be_grey(base)):
        yield Choice("data.channels", given.channels, reason)
    yield Choice("data.standardize", given.standardize, reason)
    yield Choice("data.whiten", bool(given.whitening), reason)
    if config.finetune.freeze:
        reason = "A frozen trunk's features are computed once, so there is no augmentation."
        for name in config.augment:
            yield Choice(f"augment.{name}", SCHEMA[f"augment.{name}"].default, reason)


def _size_for_base(config: ConfigDict, base: Model, survey: Survey) -> Choice:
    given, data, warm = base.preprocessing, config.data, starts_warm(config)
    keeps_its_size = (data.square and not warm) or not averages_places(base.config.model.name)
    if keeps_its_size and not data.pixels:
        square = data.square or data.orientations > 1
        size = max(given.height, given.width) if square else f"{given.height}x{given.width}"
        return Choice("data.image_size", size, "The starting model was trained so.")

    def with_pixels(pixels: int) -> Choice:
        asked = copy.deepcopy(data)
        asked.pixels = pixels
        return next(choose_input(survey.shapes, asked, None, base.classifier.trunk.smallest_image))

    own, known = with_pixels(data.pixels), given.height * given.width
    # A warm start only enlarges small images, and never past the config's limit.
    least = min(known, data.largest_size**2 or known)
    if data.pixels or (warm and (math.prod(sides_of(own.value)) >= least)):
        return own
    if warm and least < known:
        return with_pixels(least)._replace(reason="It has the images' shape, at data.largest_size.")
    reason = "It has the images' shape, and the starting model's pixels."
    return with_pixels(known)._replace(reason=reason)


def _trunk_of(base: Model, config: ConfigDict) -> dict[str, object]:
    """The embedding and the head stay the config's own."""
    return flatten({"model": base.config.model}) | {"model.embedding": config.model.embedding}


def _for_other_shape(config: ConfigDict) -> Iterator[Choice]:
    """A warm start that is cut or added to computes nothing useful until it has been trained."""
    if config.finetune.freeze:
        raise UserError(
            "This trunk has another shape than finetune.warm_start, so it cannot be frozen."
        )
    reason = "The trunk has another shape than its warm start, so all of it must learn."
    yield Choice("finetune.fit_head", False, reason)
    yield Choice("finetune.keep_statistics", False, reason)
    yield Choice("finetune.fixed", (), reason)


def _mirroring(config: ConfigDict, survey: Survey) -> Iterator[Choice]:
    if config.augment.flip != AUTO:
        return
    if config.data.name in PUBLISHED:
        yield Choice("augment.flip", PUBLISHED[config.data.name], AS_PUBLISHED)
    elif config.data.orientations > 1:
        yield Choice("augment.flip", False, "Mirroring would confuse the turned classes.")
    else:
        yield Choice("augment.flip", survey.probed.mirrors, survey.probed.reason)


def _recolouring(config: ConfigDict, survey: Survey) -> Iterator[Choice]:
    if config.augment.colour != AUTO:
        return
    if config.data.name in PUBLISHED:
        yield Choice("augment.colour", 0.0, AS_PUBLISHED)
    elif survey.probed.colour_matters:
        yield Choice("augment.colour", 0.0, survey.probed.colour_matters)
    else:
        reason = "Cameras and light vary, and nothing shows that shades of colour decide the class."
        yield Choice("augment.colour", RECOLOURING, reason)


def _calibration(config: ConfigDict) -> Iterator[Choice]:
    if config.train.calibrate != AUTO:
        return
    if config.data.name in PUBLISHED:
        yield Choice("train.calibrate", False, AS_PUBLISHED)
    elif not config.data.validation_fraction:
        yield Choice("train.calibrate", False, "There are no validation images to go by.")
    else:
        reason = "The probabilities should say how often the model is right."
        yield Choice("train.calibrate", True, reason)


def _balance(config: ConfigDict, survey: Survey) -> Iterator[Choice]:
    if config.train.balanced != AUTO:
        return
    counts = [count for count in survey.class_counts if count] or [survey.train_count]
    sizes = f"The largest class has {max(counts):,} images and the smallest {min(counts):,}"
    if config.data.name in PUBLISHED:
        yield Choice("train.balanced", False, AS_PUBLISHED)
    elif max(counts) <= _MOST_INEQUALITY * min(counts):
        yield Choice("train.balanced", False, f"{sizes}, which is even enough.")
    elif not config.train.calibrate or config.head.cosine_scale:
        reason = f"{sizes}, but this run could not restore their true shares afterwards."
        yield Choice("train.balanced", False, reason)
    else:
        reason = f"{sizes}. Rare ones are drawn more often, and calibration restores their shares."
        yield Choice("train.balanced", PARTLY, reason)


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
