"""A classifier that trains in a moment, to try things on before a run: ridge on edge directions.

A pretrained net could not tell whether mirroring or brightness matters, since it has learnt to
ignore them.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from multiverse_jax.data.augmentation import recoloured
from multiverse_jax.data.dataset import Split, evenly
from multiverse_jax.data.images import AnyImage, decode_images
from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry

MOST_IMAGES = 1500
# With fewer, its errors are too uncertain to give anything the benefit of the doubt.
ENOUGH_IMAGES = 100
# The `augment.colour` that is tried, and chosen if it does no harm.
RECOLOURING = 0.3
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8
# The mean and the standard deviation of the levels in ordinary photos, roughly.
_MIDDLE, _SPREAD = 128, 64
_LEVELS_IN_A_BIN = 16
_FOLDS, _RIDGE = 5, 0.5
# The shares of its lead over guessing, and of one class's right answers, that a change may cost.
# A linear classifier pays a little even for changes that a net would gain from.
_HARMLESS, _HARMLESS_TO_A_CLASS = 0.15, 1 / 3
# In standard deviations.
_BEYOND_CHANCE = 2.5


@dataclasses.dataclass(frozen=True)
class Probed:
    """What the probe found, in folds that keep related images together.

    Attributes:
        mirrors: Whether a mirror image keeps its class, for which `reason` is the evidence.
        colour_matters: The evidence that `RECOLOURING` changes an image's class, if there is any.
    """

    images: int = 0
    error: float = 1.0
    mirrors: bool = False
    reason: str = "Nothing shows that a mirror image keeps its class."
    colour_matters: str = ""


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
    geometry = Geometry(_SIDE, _SIDE, 3, fit="stretch", pixel_range=pixel_range)
    pixels, problems = decode_images(images, geometry)
    readable = np.delete(np.arange(len(labels)), list(problems))
    return Split(pixels, labels, groups=groups).take(readable)


def probe(sample: Split, class_names: Sequence[str]) -> Probed:
    """Trains on the thumbnails as they are, mirrored and recoloured, and compares the results."""
    present, labels = np.unique(sample.labels, return_inverse=True)
    if len(present) < 2:
        return Probed()
    names = [class_names[label] for label in present]
    plain, mirrored = (is_right_in_folds(sample, mirror) for mirror in (False, True))
    mirroring = _mirroring(_Comparison(labels, plain, mirrored), names)
    looks = (
        np.hstack([_edges(x), _levels(x)]) for x in (sample.images, _recoloured(sample.images))
    )
    recolouring = _Comparison(labels, *(_is_right_in_folds(sample, [look]) for look in looks))
    return Probed(len(sample), float(1 - plain.mean()), *mirroring, _colour(recolouring, names))


class _Comparison:
    """The right answers without and with a change to the images. Each class counts alike."""

    def __init__(self, labels: np.ndarray, plain: np.ndarray, changed: np.ndarray) -> None:
        self.sizes = np.bincount(labels)
        self.before, self.after = (np.bincount(labels, x) / self.sizes for x in (plain, changed))
        self.disagreements = np.bincount(labels, plain != changed)
        self.lead = self.before.mean() - 1 / len(self.sizes)
        self.cost = self.before.mean() - self.after.mean()

    def beats_guessing(self) -> bool:
        guess = 1 / len(self.sizes)
        chance = guess * np.sqrt(guess * (1 - guess) * np.sum(1 / self.sizes))
        return self.lead > _BEYOND_CHANCE * chance

    def clearly_costs(self) -> bool:
        chance = np.sqrt(np.sum(self.disagreements / self.sizes**2)) / len(self.sizes)
        return self.cost > max(_HARMLESS * self.lead, _BEYOND_CHANCE * chance)

    def harmed_class(self) -> int | None:
        lost = (self.before - self.after) * self.sizes
        much = _HARMLESS_TO_A_CLASS * self.before * self.sizes
        harmed = lost > np.maximum(much, _BEYOND_CHANCE * self.disagreements**0.5)
        return int(np.argmax(harmed * lost)) if harmed.any() else None

    def errors(self, label: int | None = None) -> str:
        before, after = (x.mean() if label is None else x[label] for x in (self.before, self.after))
        return f"errs on {1 - before:.0%}, and on {1 - after:.0%}"


def _mirroring(found: _Comparison, names: Sequence[str]) -> tuple[bool, str]:
    """A wrong mirror image does more harm than a right one does good, so doubt forbids them."""
    if not found.beats_guessing():
        return False, "A quick test on edges cannot tell whether a mirror image keeps its class."
    overall = f"A quick test on edges {found.errors()} with mirror images too"
    if found.cost > _HARMLESS * found.lead * (found.sizes.sum() >= ENOUGH_IMAGES):
        return False, f"{overall}, so left and right may matter."
    if (worst := found.harmed_class()) is not None:
        return False, (
            f"Left and right matter to the class {names[worst]!r}: a quick test on edges "
            f"{found.errors(worst)} with mirror images too."
        )
    return True, f"{overall}, so they do no real harm."


def _colour(found: _Comparison, names: Sequence[str]) -> str:
    """The changes are so slight that they can confuse only shades that the probe tells apart."""
    worst = found.harmed_class()
    if worst is None and not found.clearly_costs():
        return ""
    classes = "these classes" if worst is None else f"the class {names[worst]!r}"
    return (
        f"Shades of colour matter to {classes}: a quick test {found.errors(worst)} once "
        "brightness, contrast and saturation vary."
    )


def is_right_in_folds(sample: Split, mirror: bool = False) -> np.ndarray:
    """For each thumbnail, whether a probe that was trained on the other folds names it rightly."""
    views = [_edges(sample.images), *([_edges(sample.images[:, :, ::-1])] if mirror else [])]
    return _is_right_in_folds(sample, views)


def _is_right_in_folds(sample: Split, views: Sequence[np.ndarray]) -> np.ndarray:
    """It learns from all these views of the sample, and is scored on the first."""
    _, firsts, groups = np.unique(sample.group_numbers, return_index=True, return_inverse=True)
    # Each class's groups are dealt out in turn.
    folds = np.argsort(np.argsort(sample.labels[firsts], kind="stable"))[groups] % _FOLDS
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
    down, across = np.gradient(images.mean(axis=-1), axis=(1, 2))
    turns = np.round(np.arctan2(down, across) / (2 * np.pi) * _DIRECTIONS).astype(int)
    cells = np.arange(_SIDE) * _CELLS // _SIDE
    places = (np.arange(len(images))[:, None, None] * _CELLS + cells[:, None]) * _CELLS + cells
    size = _CELLS**2 * _DIRECTIONS
    bins = (places * _DIRECTIONS + turns % _DIRECTIONS).ravel()
    sums = np.bincount(bins, np.hypot(down, across).ravel(), len(images) * size).reshape(-1, size)
    return np.sqrt(sums / np.maximum(sums.sum(axis=1, keepdims=True), 1))


def _levels(images: np.ndarray) -> np.ndarray:
    """The root of the share of each picture's values that lies in each channel and range."""
    count = 256 // _LEVELS_IN_A_BIN
    bins = np.clip(images // _LEVELS_IN_A_BIN, 0, count - 1).astype(int)
    bins += count * np.arange(images.shape[-1])
    sums = [np.bincount(each.ravel(), minlength=count * images.shape[-1]) for each in bins]
    return np.sqrt(np.array(sums) / images[0].size)


def _recoloured(images: np.ndarray) -> np.ndarray:
    amounts = np.random.default_rng(0).uniform(-RECOLOURING, RECOLOURING, (len(images), 3))
    standardised = (images.astype(np.float64) - _MIDDLE) / _SPREAD
    return np.array([*map(recoloured, standardised, amounts)]) * _SPREAD + _MIDDLE


def _fitted(views: Sequence[np.ndarray], labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression on all views of the images, in which each class weighs the same."""
    present, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights = np.tile(sizes.mean() / sizes[labels], len(views)) / len(views)
    features, targets = np.concatenate(views), np.eye(len(present))[np.tile(labels, len(views))]
    mean = np.average(features, axis=0, weights=weights)
    weighted = (features - mean).T * weights
    gram = weighted @ (features - mean) + _RIDGE * np.eye(len(mean))
    kernel = np.linalg.solve(gram, weighted @ targets)
    return lambda view: present[((view - mean) @ kernel).argmax(axis=1)]
