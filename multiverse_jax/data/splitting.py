"""Decides which stored images and classes go into which split, and with which labels.

Splits are stratified, and never depend on a run's seed. A published set is fixed, so it is split at
random. The user's own data grows, so there an image's split follows from the image alone, and
adding others does not move it. Related images go together, where the first of them would.
"""

import collections
import dataclasses
import difflib
import functools
import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data import group_splits, grouping
from multiverse_jax.data.sources.named_files import label_key
from multiverse_jax.data.sources.source import Listing, Part, Source
from multiverse_jax.errors import UserError, listed

# The multiples of this, modulo 1, are spread as evenly as those of any number.
_GOLDEN = (5**0.5 - 1) / 2
# The fields of a config's data section that decide which images are trained on.
SPLITTING_FIELDS = (
    *("name", "skip_damaged", "validation_fraction", "test_fraction", "train_limit"),
    *("target_classes", "tuning_classes", "grouping", "group_column", "group_pattern"),
)


@dataclasses.dataclass(frozen=True)
class Splits(Listing):
    """`found` says how many images are related, and `cautions` what that means for the scores."""

    found: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()


def splitting_key(source: Source, config: ConfigDict) -> Any:
    """All that the splits depend on besides the source's fingerprint, for the keys of the cache."""
    return [config[field] for field in SPLITTING_FIELDS], grouping.grouping_key(source, config)


def split_for_training(source: Source, config: ConfigDict) -> Splits:
    """`config` is a config's data section, whose image size and the like may still be open."""
    splits, class_names, uniform = _stored_splits(source, config)
    warnings, found, cautions = source.listing.warnings, list[str](), list[str]()
    if config.validation_fraction == 0 and splits.pop("validation", None):
        warnings += ("The data's validation split is left out, as data.validation_fraction is 0",)
    if related := splits["train"].groups is not None:
        groups = np.concatenate(list(map(group_splits.groups_of, splits.values())))
        if (things := len(np.unique(groups))) < len(groups):
            found = [f"Found {len(groups):,} images of about {things:,} things"]
        splits["train"], cautions = group_splits.without_relatives(splits, class_names)

    fractions = {"test": config.test_fraction, "validation": config.validation_fraction}
    missing = [name for name, fraction in fractions.items() if fraction and name not in splits]
    for index, name in enumerate(missing):
        train = splits["train"]
        choose = functools.partial(_held_out, name, class_names, source, config)
        if related:
            spare = len(missing) - index
            held, gap = group_splits.hold_out_groups(train, fractions[name], choose, spare)
        else:
            held, gap = choose(train), np.zeros(len(train.rows), bool)
        if held.any():
            splits["train"], splits[name] = train.take(~held & ~gap), train.take(held)
            cautions += group_splits.shortfalls(splits, name, class_names) if related else []
        else:
            unit = "a group of related images" if related else "an image"
            warnings += (f"No class has {unit} to spare, so there is no {name} split",)
    if uniform and not any("second recording" in caution for caution in cautions):
        cautions.append(
            f"The images of {listed(uniform)} are nearly all alike. If they are one burst, "
            "only a second recording can give an honest figure"
        )
    if config.train_limit:
        splits["train"] = splits["train"].take(subset(splits["train"].labels, config.train_limit))
    splits |= group_splits.numbered_apart(splits)
    return Splits(
        splits, class_names, warnings=warnings, found=tuple(found), cautions=tuple(cautions)
    )


def _stored_splits(
    source: Source, config: ConfigDict
) -> tuple[dict[str, Part], tuple[str, ...], list[str]]:
    """The data's own splits with their groups, the classes to train on, and the uniform ones."""
    listing = source.listing
    if "train" not in listing.parts:
        raise UserError(f"There are no training images in {source.name}. Add a train split.")
    if not listing.named:
        _check_numbering(source)
    grouping.check_grouping_fields(source, config)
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
    if config.name != "custom" or not grouping.is_grouped(source, config):
        return splits, class_names, []
    grouped = grouping.grouped(source, listing.parts, config)
    splits = {name: select_classes(grouped.parts[name], kept) for name in splits}
    return splits, class_names, [listing.class_names[n] for n in grouped.uniform if n in kept]


def split_for_evaluation(
    source: Source, class_names: Sequence[str], source_classes: Sequence[str], config: ConfigDict
) -> Listing:
    """The test images, labelled by their place in a model's `class_names`.

    Those of the other `source_classes`, which the model held out, are left out.
    """
    listing, part = source.listing, evaluation_part(source)
    numbers = dict.fromkeys(source_classes, -1) | {name: n for n, name in enumerate(class_names)}
    if not listing.named and not all(name.isdecimal() for name in class_names):
        # Bare labels count the classes as the training data did, before any was held out.
        numbers = {str(label): numbers[name] for label, name in enumerate(source_classes)}
    numbers |= _other_spellings(listing.class_names, numbers)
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
    if grouping.is_grouped(source, config):
        (part,) = grouping.grouped(source, [split.replace("all", "train")], config).parts.values()
    parts = {split: part.take(rows, labels[rows])}
    return dataclasses.replace(listing, parts=parts, class_names=tuple(class_names))


def _other_spellings(given: Sequence[str], numbers: Mapping[str, int]) -> dict[str, int]:
    """The numbers of the `given` names that fit just one known name, but for case and spacing."""
    fits = collections.defaultdict(list)
    for name, number in numbers.items():
        fits[label_key(name)].append(number)
    unknown = {name: fits[label_key(name)] for name in given if name not in numbers}
    return {name: found[0] for name, found in unknown.items() if len(found) == 1}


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
    name: str, class_names: Sequence[str], source: Source, config: ConfigDict, split: Part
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


def hold_out(labels: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of `fraction` of the rows, in the classes' proportions. Each class keeps a row.

    >>> labels = np.repeat([0, 1, 2], [20, 10, 1])
    >>> np.bincount(labels[hold_out(labels, 0.2)], minlength=3).tolist()
    [4, 2, 0]
    """
    shuffled = _shuffled(labels, seed=0)
    rank, size = _ranks(labels, shuffled)
    wanted = max(1, round(fraction * len(labels))) if fraction > 0 else 0
    spare = rank < size - 1
    priority = np.where(spare, (rank + 0.5) / size, np.inf)
    return _first(priority, shuffled, min(wanted, int(spare.sum())))


def hold_out_by_order(
    labels: np.ndarray, class_names: Sequence[str], fraction: float
) -> np.ndarray:
    """Evenly spaced rows of each class, never its first. Appending rows or classes moves none.

    >>> np.diff(np.flatnonzero(hold_out_by_order(np.zeros(15, int), ["cat"], 0.2))).tolist()
    [5, 5]
    """
    rank, _ = _ranks(labels, np.arange(len(labels)))
    # Classes start at different points, so that many small ones still give their share.
    start = np.array(list(map(place_of, class_names)))[labels] * (1 - fraction)
    before, after = (np.floor(start + rows * fraction) for rows in (rank, rank + 1))
    return (rank > 0) & (after > before)


def hold_out_by_place(labels: np.ndarray, places: np.ndarray, fraction: float) -> np.ndarray:
    """The rows whose place, from 0 to 1, is below `fraction`.

    Only a class that chance leaves with none, or with far too many, has that number corrected.
    """
    rank, size = _ranks(labels, places)
    share, below = fraction * size, np.bincount(labels, places < fraction)[labels]
    return rank < np.clip(below, share >= 0.5, np.minimum(np.ceil(2 * share) + 1, size - 1))


def place_of(file: str) -> float:
    """A place from 0 to 1, from the names of a file and its folder, without the extension.

    Numbered files get evenly spread places, which keeps each class close to its share.

    >>> sum(place_of(f"cat/IMG_{number:04}.jpg") < 0.2 for number in range(100))
    21
    """
    path = PurePath(unicodedata.normalize("NFC", file))
    numbered = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", path.stem, re.DOTALL)
    series, number = (numbered[1] + numbered[3], int(numbered[2])) if numbered else (path.stem, 0)
    digest = hashlib.sha256(os.fsencode(f"{path.parent.name}/{series}")).digest()
    return (int.from_bytes(digest[:6]) / 2**48 + number * _GOLDEN) % 1


def subset(labels: np.ndarray, count: int) -> np.ndarray:
    """A mask of `count` rows that reaches every class it can. A larger count only adds rows."""
    shuffled = _shuffled(labels, seed=1)
    rank, size = _ranks(labels, shuffled)
    return _first(np.where(rank == 0, 0, (rank + 0.5) / size), shuffled, count)


def _shuffled(labels: np.ndarray, seed: int) -> np.ndarray:
    # NumPy freezes RandomState's stream across releases, and not Generator's.
    return np.random.RandomState(seed).permutation(len(labels))


def _ranks(labels: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row: its place in its class when that is sorted by `keys`, and the class's size."""
    order = np.lexsort((keys, labels))
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank, np.bincount(labels)[labels]


def _first(priority: np.ndarray, tie_break: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(len(priority), bool)
    mask[np.lexsort((tie_break, priority))[:count]] = True
    return mask


def select_classes(part: Part, classes: Sequence[int]) -> Part:
    """The rows of the sorted `classes`, which are numbered again from 0."""
    rows = np.flatnonzero(np.isin(part.labels, classes))
    return part.take(rows, np.searchsorted(classes, part.labels[rows]))


def checked_classes(
    source: Source, classes: Sequence[int | str], field: str = "target_classes"
) -> list[int]:
    """The places of classes that are given by name or number.

    Where any name is a number or a range, such as "10" or "20-39", a number means such a name.
    """
    names = source.listing.class_names
    numeric = (re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", name) for name in names)
    spans = {n: (int(m[1]), int(m[2] or m[1])) for n, m in enumerate(numeric) if m}
    spans = spans or {place: (place, place) for place in range(len(names))}

    def place_of_class(key: int | str) -> int:
        if isinstance(key, str):
            found = [place for place, name in enumerate(names) if name == key]
            found = found or [n for n, own in enumerate(names) if label_key(own) == label_key(key)]
        else:
            found = [place for place, (first, last) in spans.items() if first <= key <= last]
        if len(found) != 1:
            close = difflib.get_close_matches(key, names, n=1) if isinstance(key, str) else []
            raise UserError(
                f"--config.data.{field} has {key!r}, but the classes of {source.name} are "
                f"{listed(names)}, and {'several' if found else 'none'} of them fit it."
                + (f" Did you mean {close[0]!r}?" if close else "")
            )
        return found[0]

    return sorted(set(map(place_of_class, classes)))


def held_out_classes(source: Source, config: ConfigDict) -> set[int]:
    target = set(checked_classes(source, config.target_classes))
    tuning = set(checked_classes(source, config.tuning_classes, "tuning_classes"))
    if both := [source.listing.class_names[number] for number in sorted(target & tuning)]:
        raise UserError(
            f"data.tuning_classes and data.target_classes both have {listed(both)}. "
            "Tune on other classes than the target's."
        )
    return target | tuning
