"""Knowing classes by their centres: the rule for unknown images, and enrolling new classes."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Dataset, Lineage, Split
from multiverse_jax.errors import UserError, listed
from multiverse_jax.evaluation.arrays import blocks, unit_rows
from multiverse_jax.evaluation.strangers import KnownRule, radius_admitting
from multiverse_jax.evaluation.thresholds import (
    Evidence,
    Scores,
    admitting,
    ranks_in_class,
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
_EXAMPLES_KEPT = 10
_COSINE_SCALE = 20.0
# A threshold above this lets in little but copies of the examples.
_HIGHEST_USEFUL_COSINE = 0.97
# Between two embeddings of one picture, which differ by their rounding to float16.
_SAME_PICTURE = 2e-3
# What an image of a class is taken to score, where it has no second example to tell.
_USUAL_OWN_COSINE = 0.9
# With fewer, true strangers are too often taken for a new class, and more then get in.
_FEWEST_FORMER_STRANGERS = 3
_BY_CHANCE = 0.001


class Examples(NamedTuple):
    """Each has an embedding, the name of its class, and a hash of its pixels."""

    embeddings: np.ndarray
    labels: Sequence[str]
    hashes: np.ndarray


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
    radius = radius_admitting(rule.distances(held_out), _SHARE_KNOWN)
    return dataclasses.replace(model, known_rule=dataclasses.replace(rule, radius=radius))


def _sample(model: Model, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings and labels of some images of every class."""
    order = np.random.RandomState(0).permutation(len(split))
    each = max(4, _IMAGES_USED // len(np.unique(split.labels)))
    rows = np.sort(order[ranks_in_class(split.labels[order]) < each])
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
        raise UserError(
            f"{listed(both)} is both enrolled and removed. To drop only the earlier examples, give "
            "--replace."
        )
    gone = set(removed)
    names = [name for name in dict.fromkeys([*earlier, *added]) if name not in gone]
    if not 0 < len(names) <= MOST_CLASSES:
        raise UserError(f"A model holds 1 to {MOST_CLASSES:,} classes, not {len(names):,}.")
    return names


def enrolled(
    model: Model,
    names: Sequence[str],
    new: Examples,
    strangers: np.ndarray | None = None,
    rate: float | None = None,
    replace: bool = False,
) -> tuple[Model, dict[str, Any]]:
    """A model with the classes `names`, and figures on its threshold.

    A class keeps its earlier examples, unless it has `new` ones that `replace` them.
    """
    model, place = model.averaged(), {name: n for n, name in enumerate(names)}
    units, classes = unit_rows(new.embeddings), np.array([place[n] for n in new.labels], np.int32)
    memory, sums = _remembered(model, names, set(new.labels) if replace else ())
    memory, sums = _with_examples(memory, sums, units, classes, new.hashes)
    if rate is not None:
        memory = dataclasses.replace(memory, false_accept_rate=rate)
    if strangers is not None:
        memory = dataclasses.replace(
            memory,
            strangers=unit_rows(strangers).astype(np.float16),
            stranger_labels=np.full(len(strangers), -1),
        )
    # Strangers that are given now are known not to be of the new classes.
    suspects = classes if strangers is None else classes[:0]
    memory = _without_former_strangers(memory, sums, names, units, classes, suspects)
    rule, figures = _rule(_evidence(memory, sums), memory.false_accept_rate, names)
    return _with_head(model, names, unit_rows(sums).astype(np.float32), rule, memory), figures


def _remembered(
    model: Model, names: Sequence[str], replaced: Collection[str]
) -> tuple[Enrolment, np.ndarray]:
    """What the model knows of `names`, numbered as those are, and each class's sum."""
    sums = np.zeros((len(names), model.embedding_size))
    if not (earlier := model.enrolment):
        none, rows = np.zeros(0, np.int32), sums[:0].astype(np.float16)
        arrays = none, none.astype(np.uint64), rows, none, rows, none
        return Enrolment(*arrays, _USUAL_RATE, model.class_names), sums
    place = {name: n for n, name in enumerate(names) if name not in replaced}
    moved = np.array([place.get(name, -1) for name in model.class_names], np.int32)
    columns = np.asarray(model.params["head"]["kernel"])[0].T
    sums[moved[moved >= 0]] = (earlier.sum_lengths[:, None] * columns)[moved >= 0]
    labels = moved[earlier.labels]
    return dataclasses.replace(
        earlier,
        labels=labels[labels >= 0],
        hashes=earlier.hashes[labels >= 0],
        examples=earlier.examples[labels[_kept(earlier.labels)] >= 0],
        stranger_labels=np.where(earlier.stranger_labels < 0, -1, moved[earlier.stranger_labels]),
    ), sums


def _kept(labels: np.ndarray) -> np.ndarray:
    """The rows whose embeddings an `Enrolment` holds."""
    return np.flatnonzero(ranks_in_class(labels) < _EXAMPLES_KEPT)


def _with_examples(
    memory: Enrolment, sums: np.ndarray, units: np.ndarray, classes: np.ndarray, hashes: np.ndarray
) -> tuple[Enrolment, np.ndarray]:
    """Sorted by class and hash, so that the same ones are kept in whatever order they came."""
    labels, hashes = np.append(memory.labels, classes), np.append(memory.hashes, hashes)
    _, order = np.unique(np.rec.fromarrays([labels, hashes]), return_index=True)
    earlier, sums = len(memory.labels), sums.copy()
    added = order[order >= earlier] - earlier
    np.add.at(sums, classes[added], units[added])
    held = np.append(_kept(memory.labels), np.arange(earlier, len(labels)))
    examples = np.concatenate([memory.examples, units.astype(np.float16)])
    return dataclasses.replace(
        memory,
        labels=labels[order],
        hashes=hashes[order],
        examples=examples[np.searchsorted(held, order[_kept(labels[order])])],
        sum_lengths=np.linalg.norm(sums, axis=1).astype(np.float32),
    ), sums


def _evidence(memory: Enrolment, sums: np.ndarray) -> Evidence:
    strangers = unit_rows(memory.strangers[memory.stranger_labels < 0])
    labels = memory.labels[_kept(memory.labels)]
    return Evidence(sums, np.bincount(memory.labels), memory.examples, labels, strangers)


def _without_former_strangers(
    memory: Enrolment,
    sums: np.ndarray,
    names: Sequence[str],
    units: np.ndarray,
    classes: np.ndarray,
    suspects: np.ndarray,
) -> Enrolment:
    """A class that was among the strangers takes those of them that it would accept."""
    evidence = _evidence(memory, sums)
    if not len(evidence.strangers):
        return memory
    found = np.maximum(
        _copied_classes(evidence.strangers, units, classes),
        _copied_classes(evidence.strangers, evidence.examples, evidence.labels),
    )
    if not len(suspects) and (found < 0).all():
        return memory
    _, cosines, nearest = scores = evidence.strangers_left_out()
    former = np.isin(nearest, found) | _stand_out(evidence, scores, suspects, names)
    if len(rest := cosines[~former & (found < 0)]):
        bar = admitting(rest, len(rest), memory.false_accept_rate, sums.shape[1]).cosine
        found = np.where(former & (found < 0) & (cosines > bar), nearest, found)
    for number, count in zip(*np.unique(found[found >= 0], return_counts=True), strict=True):
        logger.warning(
            "Of the strangers, %s look to be %s, and no longer count as strangers.",
            f"{count:,}",
            listed([names[number]]),
        )
    labels = memory.stranger_labels.copy()
    labels[labels < 0] = found
    return dataclasses.replace(memory, stranger_labels=labels)


def _copied_classes(strangers: np.ndarray, examples: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each stranger, the class of an example that is the same picture, or -1."""
    found = np.full(len(strangers), -1)
    for block in blocks(len(examples), max(strangers.shape)):
        rows, columns = np.nonzero(
            strangers @ unit_rows(examples[block]).T > 1 - _SAME_PICTURE**2 / 2
        )
        found[rows] = labels[block][columns]
    return found


def _stand_out(
    evidence: Evidence, strangers: Scores, suspects: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    """The strangers nearest to one of the `suspects`, if some of them must be of that class.

    Those resemble it as its own examples do, and more than any stranger resembles another class.
    """
    _, cosines, nearest = strangers
    near = nearest == (top := nearest[cosines.argmax()])
    ahead = cosines[cosines > cosines[~near].max(initial=0)]
    # The chance that so many of the highest fall to one class, if all classes are alike.
    chance = (1 / len(names)) ** len(ahead)
    if top in suspects and len(ahead) >= _FEWEST_FORMER_STRANGERS and chance < _BY_CHANCE:
        known = evidence.examples_left_out()
        own = known.cosines[evidence.labels[known.rows] == top] if known else []
        usual = np.median(own) if len(own) else _USUAL_OWN_COSINE
        if np.sum(ahead > usual) >= _FEWEST_FORMER_STRANGERS:
            return near
        logger.warning(
            "Of the strangers, %s resemble %s enough to raise the threshold for every class. If "
            "they show it, give --strangers again without them.",
            f"{len(ahead):,}",
            listed([names[top]]),
        )
    return np.zeros(len(near), bool)


def _rule(
    evidence: Evidence, rate: float, names: Sequence[str]
) -> tuple[KnownRule, dict[str, Any]]:
    given = len(evidence.strangers)
    if len(names) < 2 and not given:
        raise UserError("One class has no others to set a threshold by. Give --strangers=IMAGES.")
    threshold, scores = evidence.threshold(rate)
    worst = scores.cosines.argmax()
    if min(threshold.cosine, scores.cosines[worst]) > _HIGHEST_USEFUL_COSINE:
        own = [] if given else [evidence.labels[scores.rows[worst]]]
        alike = [names[number] for number in sorted([*own, scores.nearest[worst]])]
        logger.warning(
            "The threshold is so high that hardly any image will be known, because the model can "
            "barely tell these apart: %s. Check that they are not the same thing.",
            listed([*alike, "one of the strangers"] if given else alike),
        )
    known = evidence.examples_left_out()
    return evidence.cones().rule(threshold.cosine), {
        "threshold": threshold.cosine,
        "threshold_from": "strangers" if given else "left-out classes",
        "threshold_samples": given or len(np.unique(evidence.labels[scores.rows])),
        "threshold_measured": threshold.measured,
        "false_accept_rate": rate,
        "expected_false_accept_rate": threshold.rate,
        "false_accept_interval": list(rate_interval(threshold.rate, threshold.samples)),
        "true_accept_rate": float(np.mean(known.cosines > threshold.cosine)) if known else None,
    }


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
