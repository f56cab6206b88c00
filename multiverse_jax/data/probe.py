"""A classifier that trains in a moment, to try things on before a run: ridge on edge directions.

A pretrained net could not tell whether mirroring matters, since it has learnt to ignore that.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from multiverse_jax.data.dataset import Split, evenly
from multiverse_jax.data.images import AnyImage, decode_images
from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry

MOST_IMAGES = 1500
# With fewer, its errors are too uncertain to give anything the benefit of the doubt.
ENOUGH_IMAGES = 100
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8
_FOLDS, _RIDGE = 5, 0.5
# The shares of its lead over guessing, and of one class's right answers, that mirroring may cost.
# A linear classifier pays a little even for mirror images that a net would gain from.
_HARMLESS, _HARMLESS_TO_A_CLASS = 0.15, 1 / 3
# In standard deviations.
_BEYOND_CHANCE = 2.5


@dataclasses.dataclass(frozen=True)
class Probed:
    """What the probe found, in folds that keep related images together.

    Attributes:
        mirrors: Whether a mirror image keeps its class, for which `reason` is the evidence.
    """

    images: int = 0
    error: float = 1.0
    mirrors: bool = False
    reason: str = "Nothing shows that a mirror image keeps its class."


def sample_rows(labels: np.ndarray) -> np.ndarray:
    """Rows to probe: as many of each class as can be, evenly spread over it."""
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    each = np.arange(1, MOST_IMAGES + 1)
    most = max(1, np.sum(np.minimum.outer(sizes, each).sum(axis=0) <= MOST_IMAGES))
    rows = [order[start + evenly(size, most)] for start, size in zip(starts, sizes, strict=True)]
    return np.sort(np.concatenate(rows)[:MOST_IMAGES])


def thumbnails(
    images: Sequence[AnyImage],
    labels: np.ndarray,
    groups: np.ndarray | None = None,
    pixel_range: tuple[int, int] = FULL_RANGE,
) -> Split:
    """The readable images, as the probe takes them."""
    geometry = Geometry(_SIDE, _SIDE, 1, fit="stretch", pixel_range=pixel_range)
    pixels, problems = decode_images(images, geometry)
    readable = np.delete(np.arange(len(labels)), list(problems))
    return Split(pixels, labels, groups=groups).take(readable)


def probe(sample: Split, class_names: Sequence[str]) -> Probed:
    """Trains on the thumbnails with and without their mirror images, and compares the two."""
    present, labels, sizes = np.unique(sample.labels, return_inverse=True, return_counts=True)
    if len(present) < 2:
        return Probed()
    plain, mirrored = (is_right_in_folds(sample, mirror) for mirror in (False, True))
    found = Probed(len(sample), float(1 - plain.mean()))
    # Each class counts alike, so guessing gets one in so many.
    before, after = (np.bincount(labels, right) / sizes for right in (plain, mirrored))
    guess = 1 / len(present)
    lead, chance = before.mean() - guess, guess * np.sqrt(guess * (1 - guess) * np.sum(1 / sizes))
    if lead <= _BEYOND_CHANCE * chance:
        reason = "A quick test on edges cannot tell whether a mirror image keeps its class."
        return dataclasses.replace(found, reason=reason)

    def figures(right: float, with_mirroring: float) -> str:
        return f"errs on {1 - right:.0%}, and on {1 - with_mirroring:.0%} with mirror images"

    overall = f"A quick test on edges {figures(before.mean(), after.mean())} too"
    if before.mean() - after.mean() > _HARMLESS * lead * (len(sample) >= ENOUGH_IMAGES):
        return dataclasses.replace(found, reason=f"{overall}, so left and right may matter.")
    lost, changed = (before - after) * sizes, np.bincount(labels, plain != mirrored)
    harmed = lost > np.maximum(_HARMLESS_TO_A_CLASS * before * sizes, _BEYOND_CHANCE * changed**0.5)
    if harmed.any():
        worst = np.argmax(harmed * lost)
        reason = (
            f"Left and right matter to the class {class_names[present[worst]]!r}: a quick test on "
            f"edges {figures(before[worst], after[worst])} too."
        )
        return dataclasses.replace(found, reason=reason)
    return dataclasses.replace(found, mirrors=True, reason=f"{overall}, so they do no real harm.")


def is_right_in_folds(sample: Split, mirror: bool = False) -> np.ndarray:
    """For each thumbnail, whether a probe that was trained on the other folds names it rightly."""
    _, firsts, groups = np.unique(sample.group_numbers, return_index=True, return_inverse=True)
    # Each class's groups are dealt out in turn.
    folds = np.argsort(np.argsort(sample.labels[firsts], kind="stable"))[groups] % _FOLDS
    views = [_edges(sample.images), *([_edges(sample.images[:, :, ::-1])] if mirror else [])]
    right = np.zeros(len(sample), bool)
    for held in (folds == fold for fold in np.unique(folds)):
        if not held.all():
            classify = _fitted([view[~held] for view in views], sample.labels[~held])
            right[held] = classify(views[0][held]) == sample.labels[held]
    return right


def is_right_on(train: Split, held_out: Split) -> np.ndarray:
    """For each of the thumbnails `held_out`, whether a probe trained on `train` is right."""
    classify = _fitted([_edges(train.images)], train.labels)
    return classify(_edges(held_out.images)) == held_out.labels


def _edges(images: np.ndarray) -> np.ndarray:
    """The root of the share of each picture's gradient that lies in each cell and direction."""
    down, across = np.gradient(images[..., 0].astype(np.float64), axis=(1, 2))
    turns = np.round(np.arctan2(down, across) / (2 * np.pi) * _DIRECTIONS).astype(int)
    cells = np.arange(_SIDE) * _CELLS // _SIDE
    places = (np.arange(len(images))[:, None, None] * _CELLS + cells[:, None]) * _CELLS + cells
    size = _CELLS**2 * _DIRECTIONS
    bins = (places * _DIRECTIONS + turns % _DIRECTIONS).ravel()
    sums = np.bincount(bins, np.hypot(down, across).ravel(), len(images) * size).reshape(-1, size)
    return np.sqrt(sums / np.maximum(sums.sum(axis=1, keepdims=True), 1))


def _fitted(views: Sequence[np.ndarray], labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression on all views of the images, in which each class weighs the same."""
    present, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights = np.tile(sizes.mean() / sizes[labels], len(views)) / len(views)
    features, targets = np.concatenate(views), np.eye(len(present))[np.tile(labels, len(views))]
    mean = np.average(features, axis=0, weights=weights)
    weighted = (features - mean).T * weights
    gram = weighted @ (features - mean) + _RIDGE * np.eye(len(mean))
    kernel = np.linalg.solve(gram, weighted @ targets)
    return lambda edges: present[((edges - mean) @ kernel).argmax(axis=1)]
