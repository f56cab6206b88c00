"""Measuring a model on labelled images, and everything that a finished run reports of it."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiverse_jax.data.dataset import Dataset, Split, Target
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.evaluation.complexity import bound_from_kernels
from multiverse_jax.evaluation.few_shot import few_shot_accuracy, identification_rate
from multiverse_jax.evaluation.intervals import effective_size
from multiverse_jax.evaluation.joint_bayesian import JointBayesian
from multiverse_jax.evaluation.pairs import draw_pairs
from multiverse_jax.evaluation.retrieval import neighbours, retrieval
from multiverse_jax.evaluation.spectra import covariance_spectrum, effective_rank, fisher_spectrum
from multiverse_jax.evaluation.verification import (
    all_pairs_accuracy,
    cosine_scores,
    pair_accuracy,
    roc,
)
from multiverse_jax.inference.forward import inputs_of, with_each_head
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.models.classifier import kernels_in_order, largest_cosine

logger = logging.getLogger(__name__)

MOST_COMPARED_PATHS = 8
# Time grows with the square of the number of images.
MOST_IMAGES_FOR_ALL_PAIRS = 20_000

_USUAL_WAYS = 20
_QUERIES_SHOWN, _NEIGHBOURS_SHOWN = 6, 7
_CLASSES_MAPPED, _MAPPED_OF_EACH, _DIMENSIONS_MAPPED = 10, 40, 32


# Spectra and Joint Bayesian cost the cube of the width, and an embedding for each image.
WIDEST_ANALYSED_EMBEDDING = 1024
# With fewer, a single image is over 2 points of error.
_FEW_VALIDATION_IMAGES = 50

Figures = dict[str, Any]
Arrays = dict[str, np.ndarray]

_IMAGES_KEPT = 24
_MOST_LISTED = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """For each image: its label, the predicted class, that class's probability, and the loss.

    A rival is the likeliest class other than the label.
    """

    labels: np.ndarray
    predictions: np.ndarray
    confidences: np.ndarray
    losses: np.ndarray
    rivals: np.ndarray
    rival_confidences: np.ndarray
    embeddings: np.ndarray | None = None

    @property
    def error(self) -> float:
        return float(np.mean(self.predictions != self.labels))

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))


def score(
    model: Model, split: Split, copies: CopyRule = "weights", keep_embeddings: bool = False
) -> Scores:
    parts, kept, done = [], [], 0
    for embeddings, log_p in model.batches(inputs_of(split), copies):
        labels = split.labels[done : done + len(log_p)]
        losses = -log_p[np.arange(len(labels)), labels]
        others = np.where(np.arange(log_p.shape[1]) == labels[:, None], -np.inf, log_p)
        parts.append((labels, *_likeliest(log_p), losses, *_likeliest(others)))
        done += len(log_p)
        if keep_embeddings:
            kept.append(embeddings)
    scores = Scores(*map(np.concatenate, zip(*parts, strict=True)))
    return dataclasses.replace(scores, embeddings=np.concatenate(kept)) if kept else scores


def _likeliest(log_p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return log_p.argmax(axis=1), np.exp(log_p.max(axis=1))


def sizes_of(split: Split | None) -> dict[str, Any]:
    """The images, their groups, and how many unrelated images they are worth."""
    if not split:
        return {"examples": 0, "groups": 0, "effective_examples": 0.0}
    groups = split.group_numbers
    return {
        "examples": len(split),
        "groups": len(np.unique(groups)),
        "effective_examples": effective_size(groups),
    }


def compare_paths(model: Model, split: Split) -> tuple[float, list[float]]:
    """The share of images on which the two least alike paths give one class, and each's error.

    All copies of the head are compared, over up to `MOST_COMPARED_PATHS` paths under it.
    """
    classes: list[np.ndarray] = []
    for path in model.paths_under_head(MOST_COMPARED_PATHS):
        batches = model.forward(inputs_of(split), path, with_each_head)
        classes.extend(np.concatenate([log_p.argmax(-1) for _, log_p in batches]).T)
    agreement = min(np.mean(one == other) for one, other in itertools.combinations(classes, 2))
    return float(agreement), [float(np.mean(one != split.labels)) for one in classes]


def verify(
    model: Model,
    target: Target,
    copies: CopyRule = "weights",
    joint_bayesian: JointBayesian | None = None,
    false_accept_rate: float = 0.01,
    ways: int | None = None,
    shots: int = 1,
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Figures on the target's own pairs or on drawn ones, and on its classes; arrays to draw."""
    ways = _chosen_ways(target.labels, ways, shots)
    embeddings = model.embed_decoded(target.images, copies)
    first, second, same, folds = (
        dataclasses.astuple(target.pairs) if target.pairs else draw_pairs(target.labels)
    )
    scores = cosine_scores(embeddings, first, second)
    accuracy, curve = pair_accuracy(scores, same, folds), roc(scores, same)
    figures = {
        "pairs": len(same),
        "accuracy": accuracy.accuracy,
        "standard_error": accuracy.standard_error,
        "threshold": accuracy.threshold,
        "auc": curve.auc,
        "equal_error_rate": curve.equal_error_rate,
        "false_accept_rate": false_accept_rate,
        "true_accept_rate": curve.true_accept_rate(false_accept_rate),
    }
    if len(embeddings) <= MOST_IMAGES_FOR_ALL_PAIRS:
        figures["all_pairs_accuracy"] = all_pairs_accuracy(embeddings, target.labels)
        if joint_bayesian:
            balanced = joint_bayesian.all_pairs_accuracy(embeddings, target.labels)
            figures["joint_bayesian_all_pairs_accuracy"] = balanced
    if joint_bayesian:
        ratios = joint_bayesian.scores(embeddings, first, second)
        figures["joint_bayesian_accuracy"] = pair_accuracy(ratios, same, folds).accuracy
    figures |= _recognition_figures(embeddings, target.labels, ways, shots, false_accept_rate)
    arrays = {"pair_scores": scores, "pair_same": same, "pair_folds": folds}
    return figures, arrays | _picture_arrays(embeddings, target)


def _chosen_ways(labels: np.ndarray, ways: int | None, shots: int) -> int:
    """0 if the classes are too few for an episode, and none was asked for."""
    usable = int(np.sum(np.bincount(labels) > shots))
    if usable >= (ways or 2):
        return ways or min(usable, _USUAL_WAYS)
    if ways or shots > 1:
        raise UserError(
            f"{usable:,} of the classes have over {shots} image(s), and {ways or 2} must. "
            "Ask for fewer ways or shots."
        )
    return 0


def _recognition_figures(
    embeddings: np.ndarray, labels: np.ndarray, ways: int, shots: int, false_accept_rate: float
) -> dict[str, float]:
    # A pairs file may set an image beside itself, and have no two of one class.
    figures = retrieval(embeddings, labels)._asdict() if np.bincount(labels).max() > 1 else {}
    if not ways:
        return figures
    accuracy, interval = few_shot_accuracy(embeddings, labels, ways, shots)
    # At least half of the classes are left to be strangers.
    enrolled = min(ways, len(np.unique(labels)) // 2)
    rate = identification_rate(embeddings, labels, false_accept_rate, enrolled, shots)
    return figures | {
        "ways": ways,
        "shots": shots,
        "few_shot_accuracy": accuracy,
        "few_shot_interval": interval,
        "identification_classes": enrolled,
        "identification_rate": rate,
    }


def _picture_arrays(embeddings: np.ndarray, target: Target) -> dict[str, np.ndarray]:
    """Some queries with their nearest images, and a sample of the largest classes to map."""
    labels = np.asarray(target.labels)
    sizes = np.bincount(labels)
    shuffled = np.random.RandomState(0).permutation(np.flatnonzero(sizes))
    largest = shuffled[np.argsort(-sizes[shuffled], kind="stable")][:_CLASSES_MAPPED]
    members = [np.flatnonzero(labels == number)[:_MAPPED_OF_EACH] for number in largest]
    queries = np.array([rows[0] for rows in members[:_QUERIES_SHOWN]])
    shown = np.hstack([queries[:, None], neighbours(embeddings, queries, _NEIGHBOURS_SHOWN)])
    units = unit_rows(embeddings[mapped := np.concatenate(members)])
    left, lengths, _ = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    return {
        "target_names": np.array(target.class_names),
        "neighbour_images": np.asarray(target.images[shown]),
        "neighbour_labels": labels[shown],
        "map_embeddings": (left * lengths)[:, :_DIMENSIONS_MAPPED].astype(np.float32),
        "map_labels": labels[mapped],
    }


def assess(model: Model, dataset: Dataset) -> tuple[Figures, Arrays]:
    """The figures of `result.json` and the arrays of `evaluation.npz`."""
    analysed = model.embedding_size <= WIDEST_ANALYSED_EMBEDDING
    train = score(model, dataset.train, keep_embeddings=analysed and dataset.target is not None)
    validation = (
        score(model, dataset.validation, keep_embeddings=analysed) if dataset.validation else None
    )
    test = score(model, dataset.test) if dataset.test else None
    figures: Figures = {"num_params": model.num_params}
    scored = {"train": train, "validation": validation, "test": test}
    for name, scores in scored.items():
        figures[f"{name}_error"] = scores.error if scores else None
        figures |= {f"{name}_{key}": n for key, n in sizes_of(getattr(dataset, name)).items()}
    if warning := validation_warning(figures):
        logger.warning("%s", warning)
    if _theorem_3_applies(model) and (kernels := kernels_in_order(model.classifier, model.params)):
        figures["complexity_factor"] = dataclasses.asdict(bound_from_kernels(kernels))

    shown = dataset.test or dataset.validation or dataset.train
    arrays = _predictions(test or validation or train, shown)
    arrays |= _review_arrays(dataset, {name: s for name, s in reversed(scored.items()) if s})
    if model.classifier.copies:
        figures["mean_abs_cosine"] = float(largest_cosine(model.classifier, model.params))
        figures["path_agreement"], figures["path_errors"] = compare_paths(model, shown)
    if validation and validation.embeddings is not None:
        arrays["spectrum"] = covariance_spectrum(validation.embeddings)
        arrays["centred_spectrum"] = covariance_spectrum(validation.embeddings, centred=True)
        arrays["fisher_spectrum"] = fisher_spectrum(validation.embeddings, validation.labels)
        figures["effective_rank"] = effective_rank(arrays["spectrum"])
        figures["centred_effective_rank"] = effective_rank(arrays["centred_spectrum"])
    if dataset.target:
        transfer, pairs = verify(model, dataset.target, joint_bayesian=_joint_bayesian(train))
        figures |= {f"transfer_{name}": value for name, value in transfer.items()}
        arrays |= pairs
    return figures, arrays


def validation_warning(figures: Mapping[str, Any]) -> str:
    """Empty, unless the validation images are too few to tell good weights from lucky ones."""
    images = figures.get("validation_examples") or 0
    if not 0 < (groups := figures.get("validation_groups", images)) < _FEW_VALIDATION_IMAGES:
        return ""
    few = "validation image(s)" if groups == images else "group(s) of related validation images"
    return (
        f"The weights were chosen on only {groups} {few}, so luck had a large part, "
        "and the validation error flatters them. Add images, or raise data.validation_fraction."
    )


def _theorem_3_applies(model: Model) -> bool:
    """It needs a plain chain of linear maps and ReLUs, from the lowest layer with copies up."""
    trunk = model.classifier.trunk
    shortcuts = getattr(trunk, "residual", False) and trunk.copies
    return not (shortcuts or model.classifier.cosine_scale)


def _predictions(scores: Scores, split: Split) -> Arrays:
    worst = _worst_rows(scores, split, _IMAGES_KEPT)
    return {
        "labels": scores.labels,
        "predictions": scores.predictions,
        "confidences": scores.confidences,
        "groups": split.group_numbers,
        "mistake_rows": worst,
        "mistake_images": np.asarray(split.images[worst]),
    }


def _joint_bayesian(source: Scores) -> JointBayesian | None:
    if source.embeddings is None:
        return None
    try:
        return JointBayesian.fit(source.embeddings, source.labels)
    except UserError as error:  # A collapsed embedding must not cost the run its other results.
        logger.warning("No Joint Bayesian accuracy. %s", error)
        return None


def _worst_rows(scores: Scores, split: Split, most: int, at_least: int = 0) -> np.ndarray:
    """The mistakes, those whose label got the least probability first, and then the near misses.

    Further shots of a thing come after the other things, or one burst would fill the page.
    """
    wrong = scores.predictions != scores.labels
    order, repeated = np.lexsort((-scores.losses, ~wrong)), np.ones(len(wrong), bool)
    repeated[order[np.unique(split.group_numbers[order], return_index=True)[1]]] = False
    return np.lexsort((-scores.losses, repeated, ~wrong))[: np.clip(wrong.sum(), at_least, most)]


def _review_arrays(dataset: Dataset, scored: Mapping[str, Scores]) -> dict[str, np.ndarray]:
    """The `review_` arrays have an entry for each image to look at, by split and worst first."""
    columns: dict[str, list[np.ndarray]] = {}
    for split, scores in scored.items():
        # A net can learn a wrong label by heart, and then only gives it less probability.
        at_least = _IMAGES_KEPT if split == "train" else 0
        rows = _worst_rows(scores, getattr(dataset, split), _MOST_LISTED, at_least)
        found = {
            "split": np.full(len(rows), split),
            "path": np.array([dataset.name_of(split, row) for row in rows.tolist()], str),
            "label": scores.labels[rows],
            "label_probability": np.exp(-scores.losses[rows]),
            "rival": scores.rivals[rows],
            "rival_probability": scores.rival_confidences[rows],
        }
        for name, values in found.items():
            columns.setdefault(f"review_{name}", []).append(values)
    suspects = _worst_rows(scored["train"], dataset.train, _IMAGES_KEPT, _IMAGES_KEPT)
    return {name: np.concatenate(values) for name, values in columns.items()} | {
        "class_names": np.array(dataset.class_names),
        "train_counts": np.bincount(dataset.train.labels, minlength=len(dataset.class_names)),
        "suspect_images": np.asarray(dataset.train.images[suspects]),
    }
