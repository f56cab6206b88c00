"""What a user should know about their images before training on them."""

import logging
from collections.abc import Mapping

import numpy as np

from multiverse_jax.data import logbook
from multiverse_jax.data.dataset import Dataset, Places
from multiverse_jax.data.decoding import Decoded
from multiverse_jax.errors import listed, printable

logger = logging.getLogger(__name__)

TINY_CLASS = 5
STRONG_IMBALANCE = 5
_CLASSES_SHOWN = 20


def summarize(dataset: Dataset) -> str:
    splits = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    counts = " + ".join(f"{len(split):,} {name}" for name, split in splits.items() if split)
    shape = "×".join(map(str, dataset.preprocessing.image_shape))
    return f"{counts} images of {shape} in {len(dataset.class_names):,} classes"


def describe(dataset: Dataset, balanced: bool, orientations: int = 1) -> None:
    """Logs the classes, counts and sizes, and warns of what would spoil training or its scores."""
    # Turned classes get their images in the train step.
    names = dataset.class_names[: len(dataset.class_names) // orientations]
    counts = np.bincount(dataset.train.labels, minlength=len(names))
    each = [f"{printable(name)} {count:,}" for name, count in zip(names, counts, strict=True)]
    logger.info("Data: %s.", summarize(dataset))
    logger.info("Training images by class: %s.", listed(each, _CLASSES_SHOWN))
    if dataset.stored_sizes:
        logger.info("Stored size: %s.", dataset.stored_sizes)
    if target := dataset.target:
        held_out = listed(target.class_names)
        logger.info("Target: %s images of %s.", f"{len(target.labels):,}", held_out)
    for finding in dataset.notes:
        logbook.note(f"{finding}.")

    if absent := [names[number] for number in np.flatnonzero(counts == 0)]:
        logger.warning("No training images of %s.", listed(absent))
    if tiny := [names[number] for number in np.flatnonzero((counts > 0) & (counts < TINY_CLASS))]:
        logger.warning("Too few training images (under %d) of %s.", TINY_CLASS, listed(tiny))
    largest, smallest = counts.argmax(), np.where(counts, counts, counts.max()).argmin()
    if counts[largest] > STRONG_IMBALANCE * counts[smallest] and not balanced:
        logger.warning(
            "The classes are imbalanced, from %s to %s. "
            "--config.train.balanced=partly draws the rare ones more often.",
            each[smallest],
            each[largest],
        )
    for finding in dataset.warnings:
        logger.warning("%s.", finding)


def find_duplicates(data: Decoded, places: Mapping[str, Places]) -> tuple[str, ...]:
    """A sentence each on identical images in two splits, and in two classes, if there are any."""
    splits = list(data.splits)
    hashes = np.concatenate([data.image_hashes(split) for split in splits])
    labels = np.concatenate([data.splits[split].labels for split in splits])
    split_of = np.repeat(np.arange(len(splits)), [len(data.splits[split]) for split in splits])
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    original = firsts[inverse]

    def name(row: int) -> str:
        split = splits[split_of[row]]
        first = np.argmax(split_of == split_of[row])
        return places[split].name(int(row - first))

    kinds: Mapping[str, np.ndarray] = {
        "in two splits, which flatters the scores": split_of,
        "in two classes": labels,
    }
    findings = []
    for where, values in kinds.items():
        if len(rows := np.flatnonzero(values != values[original])):
            example = printable(f"{name(original[rows[0]])} and {name(rows[0])}")
            findings.append(f"{len(rows):,} identical image(s) {where}, such as {example}")
    return tuple(findings)
