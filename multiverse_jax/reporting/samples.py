"""The few images that a report shows, gathered while a run still has its data."""

import contextlib
from collections.abc import Iterable

import numpy as np

from multiverse_jax.data.dataset import Dataset, Split, evenly
from multiverse_jax.data.images import UnreadableImageError, stored_shape
from multiverse_jax.inference.evidence import NoMapError, evidence_for
from multiverse_jax.inference.model import Model
from multiverse_jax.reporting.overlays import whole_picture
from multiverse_jax.reporting.page import Arrays

_SIDE = 160
_PREPARED = 8
_GROUPS, _OF_A_GROUP = 4, 8
_CLASSES, _CLASSES_WITH_FOUR = 24, 6


def sample_arrays(model: Model, dataset: Dataset, assessed: Arrays) -> dict[str, np.ndarray]:
    """For `evaluation.npz`, beside the arrays that the model was `assessed` with."""
    return _prepared(dataset) | _groups(dataset) | _maps(model, dataset, assessed)


def _prepared(dataset: Dataset) -> dict[str, np.ndarray]:
    """Training images of several classes, as their files have them and as the net gets them."""
    rows = _evenly(np.argsort(dataset.train.labels, kind="stable"), _PREPARED)
    if not (originals := _originals(dataset, rows)):
        return {}
    return {f"original_{n}": picture for n, picture in enumerate(originals)} | {
        "original_sizes": np.array([stored_shape(dataset.name_of("train", r))[:2] for r in rows]),
        "prepared_images": np.asarray(dataset.train.images[rows]),
    }


def _groups(dataset: Dataset) -> dict[str, np.ndarray]:
    """From the largest group of training images, where a false link would show, to a small one."""
    train = dataset.train
    if train.groups is None:
        return {}
    names, sizes = np.unique(train.groups, return_counts=True)
    chosen = _evenly(np.argsort(-sizes, kind="stable")[: np.sum(sizes > 1)], _GROUPS)
    arrays = {"group_sizes": sizes[chosen]} if len(chosen) else {}
    for number, name in enumerate(names[chosen]):
        rows = _evenly(np.flatnonzero(train.groups == name), _OF_A_GROUP)
        arrays[f"group_{number}_labels"] = train.labels[rows]
        for place, picture in enumerate(_originals(dataset, rows) or train.images[rows]):
            arrays[f"group_{number}_{place}"] = np.asarray(picture)
    return arrays


def _originals(dataset: Dataset, rows: Iterable[int]) -> list[np.ndarray]:
    """Small copies of training images. There are none unless all are files that are still there."""
    with contextlib.suppress(UnreadableImageError):
        files = (dataset.name_of("train", row) for row in rows)
        return [whole_picture(file, dataset.preprocessing, 1, _SIDE) for file in files]
    return []


def _maps(model: Model, dataset: Dataset, assessed: Arrays) -> dict[str, np.ndarray]:
    split: Split = dataset.test or dataset.validation or dataset.train
    wrong, right = assessed["mistake_rows"], _right_rows(assessed)
    images = np.asarray(split.images[np.r_[wrong, right]])
    try:
        evidence = evidence_for(model, images)
    except NoMapError as error:
        return {"no_maps": np.array(str(error))}
    # The maps are those of the mistakes, and then those of the right answers.
    arrays = {f"evidence_{name}": array for name, array in evidence._asdict().items()}
    return arrays | {"right_rows": right, "right_images": images[len(wrong) :]}


def _right_rows(assessed: Arrays) -> np.ndarray:
    """For each of the first classes, unrelated right answers, from the surest down."""
    labels = assessed["labels"]
    right = np.flatnonzero(labels == assessed["predictions"])
    chosen = [right[:0]]
    classes = np.unique(labels[right])[:_CLASSES]
    for label in classes:
        rows = right[labels[right] == label]
        rows = rows[np.unique(assessed["groups"][rows], return_index=True)[1]]
        rows = rows[np.argsort(-assessed["confidences"][rows])]
        chosen.append(_evenly(rows, 4)[:: 1 if len(classes) <= _CLASSES_WITH_FOUR else 2])
    return np.concatenate(chosen)


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[evenly(len(rows), most)]
