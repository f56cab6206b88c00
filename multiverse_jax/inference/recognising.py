"""Knowing classes by their centres: the rule for unknown images, and enrolling new classes."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Dataset, Lineage, Split
from multiverse_jax.errors import UserError, listed
from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.evaluation.strangers import (
    KnownRule,
    class_means,
    radius_admitting,
    rate_interval,
)
from multiverse_jax.inference.forward import FeaturedSplit, Features
from multiverse_jax.inference.model import Enrolment, Model

logger = logging.getLogger(__name__)

_SHARE_KNOWN = 0.95
_IMAGES_USED = 2000

MOST_CLASSES = 100_000
MOST_STRANGERS = 5000
_USUAL_RATE = 0.05
_EXAMPLES_KEPT = 5
_COSINE_SCALE = 20.0
# A threshold above this lets in little but copies of the examples.
_HIGHEST_USEFUL_COSINE = 0.99


def with_known_rule(model: Model, dataset: Dataset) -> Model:
    """Its centres are the training classes' mean embeddings, and its radius takes in 95% of the
    validation images, or else of the training images.
    """
    # A cosine head leaves the length of an embedding untrained.
    unit_length = bool(model.config.head.cosine_scale)
    embeddings, labels = _sample(model, dataset.train)
    if not np.isfinite(embeddings).all():
        return model
    rule = KnownRule.fit(embeddings, labels, unit_length)
    held_out = _sample(model, dataset.validation)[0] if dataset.validation else embeddings
    radius, _ = radius_admitting(rule.distances(held_out), _SHARE_KNOWN)
    return dataclasses.replace(model, known_rule=dataclasses.replace(rule, radius=radius))


def _sample(model: Model, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings and labels of some images of every class."""
    order = np.random.RandomState(0).permutation(len(split))
    each = max(4, _IMAGES_USED // len(np.unique(split.labels)))
    rows = np.sort(order[_first_of_each(split.labels[order], each)])
    parts = np.split(rows, range(_IMAGES_USED, len(rows), _IMAGES_USED))
    inputs = (
        Features(split.features[part]) if isinstance(split, FeaturedSplit) else split.images[part]
        for part in parts
    )
    return np.concatenate(list(map(model.embed_decoded, inputs))), split.labels[rows]


def classes_after(model: Model, added: Sequence[str], removed: Collection[str]) -> list[str]:
    """An enrolled model's classes keep their order, and new ones follow. Any other's all go."""
    earlier = model.class_names if model.enrolment else ()
    if removed and not model.enrolment:
        raise UserError("This model has no enrolled classes to remove.")
    if missing := sorted(set(removed) - set(earlier)):
        raise UserError(f"Cannot remove {listed(missing)}: the classes are {listed(earlier)}.")
    if both := sorted(set(removed) & set(added)):
        raise UserError(f"{listed(both)} is both enrolled and removed. Enrolling replaces a class.")
    gone = set(removed)
    names = [name for name in dict.fromkeys([*earlier, *added]) if name not in gone]
    if not 0 < len(names) <= MOST_CLASSES:
        raise UserError(f"A model holds 1 to {MOST_CLASSES:,} classes, not {len(names):,}.")
    return names


def enrolled(
    model: Model,
    names: Sequence[str],
    embeddings: np.ndarray,
    labels: Sequence[str],
    strangers: np.ndarray | None,
    rate: float | None,
) -> tuple[Model, dict[str, Any]]:
    """A model with the classes `names`, and figures on its threshold.

    Each of `labels` gets the mean direction of its `embeddings`. Other names keep what they had.
    """
    model, place = model.averaged(), {name: n for n, name in enumerate(names)}
    examples, classes = unit_rows(embeddings), np.array([place[name] for name in labels], int)
    centres = np.zeros((len(names), examples.shape[1]), np.float32)
    if len(classes):
        centres[np.unique(classes)] = unit_rows(class_means(examples, classes))
    kept = _first_of_each(classes, _EXAMPLES_KEPT)
    memory = Enrolment(
        examples[kept].astype(np.float16),
        classes[kept],
        np.zeros((0, centres.shape[1]), np.float16),
        _USUAL_RATE,
        model.class_names,
    )
    if earlier := model.enrolment:
        replaced = set(labels)
        moved = np.array([-1 if n in replaced else place.get(n, -1) for n in model.class_names])
        centres[moved[moved >= 0]] = np.asarray(model.params["head"]["kernel"])[0].T[moved >= 0]
        stay = moved[earlier.labels] >= 0
        memory = dataclasses.replace(
            earlier,
            examples=np.concatenate([earlier.examples[stay], memory.examples]),
            labels=np.concatenate([moved[earlier.labels][stay], memory.labels]),
        )
    if strangers is not None:
        memory = dataclasses.replace(memory, strangers=unit_rows(strangers).astype(np.float16))
    if rate is not None:
        memory = dataclasses.replace(memory, false_accept_rate=rate)

    rule, figures = _with_radius(KnownRule.around(centres, unit_length=True), memory, names)
    figures["true_accept_rate"] = _accepted_when_left_out(examples, classes, rule.radius)
    return _with_head(model, names, centres, rule, memory), figures


def _first_of_each(labels: np.ndarray, most: int) -> np.ndarray:
    """The rows of the first `most` of each label.

    >>> _first_of_each(np.array([1, 0, 1, 1, 0]), 2).tolist()
    [0, 1, 2, 4]
    """
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[ranks < most])


def _with_radius(
    rule: KnownRule, memory: Enrolment, names: Sequence[str]
) -> tuple[KnownRule, dict[str, Any]]:
    """Without strangers, each example is taken as a stranger to the classes other than its own."""
    rate, probes, own = memory.false_accept_rate, memory.strangers, None
    if not len(probes):
        rows = np.random.RandomState(0).permutation(len(memory.labels))[:MOST_STRANGERS]
        probes, own = memory.examples[rows], memory.labels[rows]
    distances = rule.distances(probes, without=own)
    if own is None:
        radius, expected = radius_admitting(distances, rate)
    elif len(memory.labels) < 2 * len(names):
        # A lone example is its class's centre, so each close pair is met from both ends.
        radius, expected = radius_admitting(distances, rate, repeats=2)
    else:
        # These meet one class fewer than a stranger will, and each class is a chance to get in.
        share = (len(names) - 1) / len(names)
        radius, expected = radius_admitting(distances, 1 - (1 - rate) ** share)
        expected = 1 - (1 - expected) ** (1 / share)
    if (threshold := 1 - radius**2 / 2) > _HIGHEST_USEFUL_COSINE:
        worst = distances.argmin()
        _warn_of_lookalikes(rule, names, probes[worst], [] if own is None else [own[worst]])
    # Images of one class are far from independent.
    samples = len(probes if own is None else np.unique(own))
    return dataclasses.replace(rule, radius=radius), {
        "threshold": threshold,
        "threshold_from": "strangers" if own is None else "left-out classes",
        "threshold_samples": samples,
        "false_accept_rate": rate,
        "expected_false_accept_rate": expected,
        "false_accept_interval": list(rate_interval(expected, samples)),
    }


def _warn_of_lookalikes(
    rule: KnownRule, names: Sequence[str], probe: np.ndarray, own: list[int]
) -> None:
    """Names the class that `probe` is nearest to, and its `own`, which a stranger lacks."""
    cosines = unit_rows(rule.centres) @ probe
    cosines[own] = -np.inf
    alike = [names[number] for number in sorted([*own, cosines.argmax()])]
    logger.warning(
        "The threshold is so high that hardly any image will be known, because the model can "
        "barely tell these apart: %s. Check that they are not the same thing.",
        listed(alike if own else [*alike, "one of the strangers"]),
    )


def _accepted_when_left_out(units: np.ndarray, classes: np.ndarray, radius: float) -> float | None:
    """The share of examples that the others of their class accept. None if each is alone."""
    _, groups, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    if not (accompanied := sizes[groups] > 1).any():
        return None
    others = unit_rows((class_means(units, groups) * sizes[:, None])[groups] - units)
    return float(np.mean(np.linalg.norm(units - others, axis=1)[accompanied] < radius))


def _with_head(
    model: Model, names: Sequence[str], centres: np.ndarray, rule: KnownRule, memory: Enrolment
) -> Model:
    # The training data has other classes, so nothing may lead back to it.
    settings = {
        "head.cosine_scale": _COSINE_SCALE,
        "multiverse.at": ("head",),
        "data.target_classes": (),
        "data.tuning_classes": (),
        "data.orientations": 1,
        "finetune.fit_head": False,
    }
    params = {**model.params, "head": {"kernel": centres.T[None]}}
    return dataclasses.replace(
        model,
        config=checked_config(model.config, settings),
        variables={**model.variables, "params": params},
        class_names=tuple(names),
        lineage=Lineage(),
        folder=None,
        known_rule=rule,
        enrolment=memory,
    )
