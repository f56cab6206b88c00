"""Decides which stored images go into which split, and with which labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.classes import held_out_classes, select_classes
from multiverse_jax.data.holding_out import (
    hold_out,
    hold_out_by_order,
    hold_out_by_place,
    place_of,
    subset,
)
from multiverse_jax.data.sources.source import Listing, Part, Source
from multiverse_jax.errors import UserError, listed


def split_for_training(source: Source, config: ConfigDict) -> Listing:
    listing = source.listing
    if "train" not in listing.parts:
        raise UserError(f"There are no training images in {source.name}. Add a train split.")
    if not listing.named:
        _check_numbering(source)
    held_out = held_out_classes(source, config)
    kept = sorted(set(range(len(listing.class_names))) - held_out)
    class_names = tuple(listing.class_names[number] for number in kept)
    selected = {name: select_classes(part, kept) for name, part in listing.parts.items()}
    splits = {name: split for name, split in selected.items() if len(split.rows)}
    only = f"has only {listed([class_names[n] for n in np.unique(selected['train'].labels)])}."
    if len(np.unique(selected["train"].labels)) < 2:
        raise UserError(
            f"Training needs images of at least two classes, and {source.name} "
            + ("has fewer besides those that are held out." if held_out else only)
        )
    for name, split in splits.items():
        if not np.isin(split.labels, splits["train"].labels).any():
            raise UserError(
                f"The {name} split of {source.name} has none of the training classes, only "
                f"{listed([class_names[n] for n in np.unique(split.labels)])}. Label it or move it."
            )

    warnings = listing.warnings
    fractions = {"test": config.test_fraction, "validation": config.validation_fraction}
    for name, fraction in fractions.items():
        if name in splits or fraction == 0:
            continue
        train = splits["train"]
        held = _held_out(train, name, class_names, source, config)
        if held.any():
            splits["train"], splits[name] = train.take(~held), train.take(held)
        else:
            warnings += (f"No class has an image to spare, so there is no {name} split",)
    if config.validation_fraction == 0 and splits.pop("validation", None):
        warnings += ("The data's validation split is left out, as data.validation_fraction is 0",)
    if config.train_limit:
        splits["train"] = splits["train"].take(subset(splits["train"].labels, config.train_limit))
    return Listing(splits, class_names, warnings=warnings)


def split_for_evaluation(
    source: Source, class_names: Sequence[str], source_classes: Sequence[str]
) -> Listing:
    """The test images, labelled by their place in a model's `class_names`.

    Those of the other `source_classes`, which the model held out, are left out.
    """
    listing, part = source.listing, evaluation_part(source)
    numbers = dict.fromkeys(source_classes, -1) | {name: n for n, name in enumerate(class_names)}
    if not listing.named and not all(name.isdecimal() for name in class_names):
        # Bare labels count the classes as the training data did, before any was held out.
        numbers = {str(label): numbers[name] for label, name in enumerate(source_classes)}
    present = [listing.class_names[label] for label in np.unique(part.labels).tolist()]
    unknown = [name for name in present if name not in numbers]
    if unknown:
        raise UserError(
            f"The model does not know these classes in {source.name}: {listed(unknown)}. "
            f"Rename or remove them; its classes are {listed(class_names)}."
        )
    labels = np.array([numbers.get(name, -1) for name in listing.class_names])[part.labels]
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        raise UserError(f"{source.name} has only the model's held-out classes. Use verify on it.")
    split = next((name for name in ("test", "validation") if name in listing.parts), "all")
    parts = {split: part.take(rows, labels[rows])}
    return dataclasses.replace(listing, parts=parts, class_names=tuple(class_names))


def evaluation_part(source: Source) -> Part:
    """The test split, else the validation split, else all there is."""
    parts = source.listing.parts
    return parts.get("test") or parts.get("validation") or parts["train"]


def _check_numbering(source: Source) -> None:
    """Without class names, a stray label would silently add classes."""
    trained = np.unique(source.listing.parts["train"].labels)
    largest = len(source.listing.class_names) - 1
    if largest > trained[-1] or largest > 2 * len(trained):
        raise UserError(
            f"The label {largest} in {source.name} is out of range: the training images have "
            f"{len(trained)} classes. Number the classes from 0, or list them in class_names."
        )


def _held_out(
    split: Part, name: str, class_names: Sequence[str], source: Source, config: ConfigDict
) -> np.ndarray:
    """Which rows of what is left of the training part go into the split `name`."""
    fraction = config.test_fraction if name == "test" else config.validation_fraction
    parts = source.listing.parts
    if config.name != "custom":
        return hold_out(split.labels, fraction)
    if not split.short_names:
        return hold_out_by_order(split.labels, class_names, fraction)
    places = np.array([place_of(split.short_names[row]) for row in split.rows])
    if name == "validation":
        # Test images take the lowest places, and these the highest.
        places = (1 - places) / (1 - (0 if "test" in parts else config.test_fraction))
    return hold_out_by_place(split.labels, places, fraction)
