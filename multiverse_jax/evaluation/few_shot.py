"""Recognising classes from a few examples each, as an enrolled model does, over many episodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax import rules
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import as_embeddings, as_groups, unit_rows


class FewShot(NamedTuple):
    """`interval` is half the width of the 95% interval, over episodes."""

    accuracy: float
    interval: float


class Episode(NamedTuple):
    """Rows: `examples` (ways, shots), another of each of those classes, and some of others."""

    examples: np.ndarray
    queries: np.ndarray
    strangers: np.ndarray


def draw_episodes(labels: ArrayLike, ways: int, shots: int, count: int) -> Iterator[Episode]:
    """The same ones for the same labels. Each has up to `ways` strangers, of different classes."""
    ways, shots = rules.SIZE.checked("ways", ways), rules.SIZE.checked("shots", shots)
    classes = as_groups(labels, "labels")
    sizes = np.bincount(classes)
    if len(usable := np.flatnonzero(sizes > shots)) < ways:
        raise UserError(
            f"{ways}-way {shots}-shot needs {ways} classes with {shots + 1} images each, and there "
            f"are {len(usable)}. Ask for fewer ways or shots."
        )
    order, starts = np.argsort(classes, kind="stable"), np.cumsum(sizes) - sizes
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    random = np.random.RandomState(0)
    for _ in range(rules.SIZE.checked("episodes", count)):
        chosen = random.permutation(usable)[:ways]
        rows = order[[starts[n] + random.permutation(sizes[n])[: shots + 1] for n in chosen]]
        rest = random.permutation(np.delete(np.arange(len(sizes)), chosen))[:ways]
        strangers = order[starts[rest] + (random.rand(len(rest)) * sizes[rest]).astype(int)]
        yield Episode(rows[:, :-1], rows[:, -1], strangers)


def few_shot_accuracy(
    embeddings: ArrayLike, labels: ArrayLike, ways: int, shots: int = 1, episodes: int = 1000
) -> FewShot:
    """How often a query is nearest, by cosine, to the mean direction of its class's examples."""
    scored = _scored(embeddings, labels, ways, shots, episodes)
    accuracies = [np.mean(own.argmax(axis=1) == np.arange(len(own))) for own, _ in scored]
    spread = np.std(accuracies, ddof=1) if len(accuracies) > 1 else np.inf
    return FewShot(float(np.mean(accuracies)), float(1.96 * spread / np.sqrt(len(accuracies))))


def identification_rate(
    embeddings: ArrayLike,
    labels: ArrayLike,
    false_accept_rate: float,
    ways: int,
    shots: int = 1,
    episodes: int = 1000,
) -> float:
    """The share of queries that are accepted and also named rightly, at the lowest threshold that
    accepts at most `false_accept_rate` of the images of other classes than the `ways` enrolled.
    """
    rate = rules.RATE.checked("false_accept_rate", false_accept_rate)
    named, strangers = [], []
    for own, other in _scored(embeddings, labels, ways, shots, episodes):
        right = own.argmax(axis=1) == np.arange(len(own))
        named.append(np.where(right, own.max(axis=1), -np.inf))
        strangers.append(other.max(axis=1))
    if not len(descending := -np.sort(-np.concatenate(strangers))):
        raise UserError(f"With {ways} classes enrolled, none is left as a stranger. Enrol fewer.")
    threshold = np.append(descending, -np.inf)[int(rate * len(descending) + 1e-9)]
    return float(np.mean(np.concatenate(named) > threshold))


def _scored(
    embeddings: ArrayLike, labels: ArrayLike, ways: int, shots: int, episodes: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each episode, the cosines of its queries and of its strangers with its classes."""
    rows = as_embeddings(embeddings)
    classes = as_groups(labels, "labels", len(rows))
    for examples, queries, strangers in draw_episodes(classes, ways, shots, episodes):
        units = unit_rows(rows[examples.ravel()]).reshape(*examples.shape, -1)
        centres = unit_rows(units.mean(axis=1)).T
        yield unit_rows(rows[queries]) @ centres, unit_rows(rows[strangers]) @ centres
