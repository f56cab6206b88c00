"""Decides which stored images go into which split, with which labels and at what size."""

import difflib
import logging
import re
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.decoded import DecodePlan, Selection
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sizes import choose_geometry, describe_sizes
from multiverse_jax.data.sources.source import Origin, Part
from multiverse_jax.data.splits import (
    hold_out,
    hold_out_by_order,
    hold_out_by_place,
    place_of,
    subset,
)
from multiverse_jax.errors import UserError, listed

# The fields that `plan_training` reads, and so the ones that key its cache entry.
TRAINING_FIELDS = (
    "name",
    "skip_damaged",
    "validation_fraction",
    "test_fraction",
    "train_limit",
    "image_size",
    "channels",
    "crop",
    "target_classes",
    "tuning_classes",
)
_IF_DAMAGED = "Mend or remove them, or leave them out with --config.data.skip_damaged=True."

logger = logging.getLogger(__name__)


def plan_training(origin: Origin, config: ConfigDict) -> DecodePlan:
    source = origin.source
    if "train" not in source.parts:
        raise UserError(f"There are no training images in {origin.name}. Add a train split.")
    if not source.named:
        _check_numbering(origin)
    held_out = _held_out_classes(origin, config)
    kept = sorted(set(range(len(source.class_names))) - held_out)
    class_names = tuple(source.class_names[number] for number in kept)
    selected = {name: select_classes(part, kept) for name, part in source.parts.items()}
    splits = {name: split for name, split in selected.items() if len(split.rows)}
    if len(np.unique(selected["train"].labels)) < 2:
        raise UserError(
            f"Training needs images of at least two classes, and {origin.name} "
            + ("has fewer besides those that are held out." if held_out else "has one.")
        )
    for name, split in splits.items():
        if not np.isin(split.labels, splits["train"].labels).any():
            raise UserError(
                f"The {name} split of {origin.name} has none of the training classes, only "
                f"{listed([class_names[n] for n in np.unique(split.labels)])}. Label it or move it."
            )

    fractions = {"test": config.test_fraction, "validation": config.validation_fraction}
    for name, fraction in fractions.items():
        if name in splits or fraction == 0:
            continue
        train = splits["train"]
        held = _held_out(train, name, class_names, origin, config)
        if held.any():
            splits["train"], splits[name] = train.take(~held), train.take(held)
        else:
            logger.warning("No class has an image to spare, so there is no %s split.", name)
    if config.validation_fraction == 0:
        splits.pop("validation", None)
    if config.train_limit:
        splits["train"] = splits["train"].take(subset(splits["train"].labels, config.train_limit))

    shapes = splits["train"].images.shapes()
    return DecodePlan(
        splits,
        class_names,
        choose_geometry(shapes, config),
        source_classes=source.class_names,
        stored_sizes=describe_sizes(shapes),
        if_damaged="" if config.skip_damaged else _IF_DAMAGED,
    )


def plan_evaluation(
    origin: Origin, geometry: Geometry, class_names: Sequence[str], source_classes: Sequence[str]
) -> DecodePlan:
    """The test images, labelled by their place in a model's `class_names`.

    Those of the other `source_classes`, which the model held out, are left out.
    """
    source, part = origin.source, evaluation_part(origin)
    numbers = dict.fromkeys(source_classes, -1) | {name: n for n, name in enumerate(class_names)}
    if not source.named and not all(name.isdecimal() for name in class_names):
        # Bare labels count the classes as the training data did, before any was held out.
        numbers = {str(label): numbers[name] for label, name in enumerate(source_classes)}
    present = [source.class_names[label] for label in np.unique(part.labels).tolist()]
    unknown = [name for name in present if name not in numbers]
    if unknown:
        raise UserError(
            f"The model does not know these classes in {origin.name}: {listed(unknown)}. "
            f"Rename or remove them; its classes are {listed(class_names)}."
        )
    labels = np.array([numbers.get(name, -1) for name in source.class_names])[part.labels]
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        raise UserError(f"{origin.name} has only the model's held-out classes. Use verify on it.")
    split = next((name for name in ("test", "validation") if name in source.parts), "all")
    return DecodePlan(
        {split: Selection(part.images, rows, labels[rows])}, tuple(class_names), geometry
    )


def evaluation_part(origin: Origin) -> Part:
    """The test split, else the validation split, else all there is."""
    parts = origin.source.parts
    return parts.get("test") or parts.get("validation") or parts["train"]


def select_classes(part: Part, classes: Sequence[int]) -> Selection:
    """The rows of the sorted `classes`, which are numbered again from 0."""
    rows = np.flatnonzero(np.isin(part.labels, classes))
    return Selection(part.images, rows, np.searchsorted(classes, part.labels[rows]))


def checked_classes(
    origin: Origin, classes: Sequence[int | str], field: str = "target_classes"
) -> list[int]:
    """The places of classes that are given by name or number.

    Where any name is a number or a range, such as "10" or "20-39", a number means such a name.
    """
    names = origin.source.class_names
    numeric = (re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", name) for name in names)
    spans = {n: (int(m[1]), int(m[2] or m[1])) for n, m in enumerate(numeric) if m}
    spans = spans or {place: (place, place) for place in range(len(names))}

    def place_of_class(key: int | str) -> int:
        if isinstance(key, str):
            found = [place for place, name in enumerate(names) if name == key]
        else:
            found = [place for place, (first, last) in spans.items() if first <= key <= last]
        if len(found) != 1:
            close = difflib.get_close_matches(key, names, n=1) if isinstance(key, str) else []
            raise UserError(
                f"--config.data.{field} has {key!r}, but the classes of {origin.name} are "
                f"{listed(names)}, and {'several' if found else 'none'} of them fit it."
                + (f" Did you mean {close[0]!r}?" if close else "")
            )
        return found[0]

    return sorted(set(map(place_of_class, classes)))


def _held_out_classes(origin: Origin, config: ConfigDict) -> set[int]:
    target = set(checked_classes(origin, config.target_classes))
    tuning = set(checked_classes(origin, config.tuning_classes, "tuning_classes"))
    if both := [origin.source.class_names[number] for number in sorted(target & tuning)]:
        raise UserError(
            f"data.tuning_classes and data.target_classes both have {listed(both)}. "
            "Tune on other classes than the target's."
        )
    return target | tuning


def _check_numbering(origin: Origin) -> None:
    """Without class names, a stray label would silently add classes."""
    trained = np.unique(origin.source.parts["train"].labels)
    largest = len(origin.source.class_names) - 1
    if largest > trained[-1] or largest > 2 * len(trained):
        raise UserError(
            f"The label {largest} in {origin.name} is out of range: the training images have "
            f"{len(trained)} classes. Number the classes from 0, or list them in class_names."
        )


def _held_out(
    split: Selection, name: str, class_names: Sequence[str], origin: Origin, config: ConfigDict
) -> np.ndarray:
    """Which rows of what is left of the training part go into the split `name`."""
    fraction = config.test_fraction if name == "test" else config.validation_fraction
    parts = origin.source.parts
    if config.name != "custom":
        return hold_out(split.labels, fraction)
    if not parts["train"].files:
        return hold_out_by_order(split.labels, class_names, fraction)
    places = np.array([place_of(parts["train"].short_names[row]) for row in split.rows])
    if name == "validation":
        # Test images take the lowest places, and these the highest.
        places = (1 - places) / (1 - (0 if "test" in parts else config.test_fraction))
    return hold_out_by_place(split.labels, places, fraction)
