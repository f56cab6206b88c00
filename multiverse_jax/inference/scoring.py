"""Running a model over labelled images, and handing the arrays to `evaluation`."""

import dataclasses
import itertools

import numpy as np

from multiverse_jax.data.dataset import Split, Target
from multiverse_jax.evaluation.joint_bayesian import JointBayesian
from multiverse_jax.evaluation.pairs import draw_pairs
from multiverse_jax.evaluation.verification import (
    all_pairs_accuracy,
    cosine_scores,
    pair_accuracy,
    roc,
)
from multiverse_jax.inference.features import inputs_of
from multiverse_jax.inference.forward import with_each_head
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.inference.recognition import chosen_ways, picture_arrays, recognition_figures

MOST_COMPARED_PATHS = 8
# Time grows with the square of the number of images.
MOST_IMAGES_FOR_ALL_PAIRS = 20_000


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
    embeddings: np.ndarray | None

    @property
    def error(self) -> float:
        return float(np.mean(self.predictions != self.labels))

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))


def score(
    model: Model, split: Split, copies: CopyRule = "weights", keep_embeddings: bool = False
) -> Scores:
    columns, kept, done = [], [], 0
    for embeddings, log_p in model.batches(inputs_of(split), copies):
        labels = split.labels[done : done + len(log_p)]
        losses = -log_p[np.arange(len(labels)), labels]
        others = np.where(np.arange(log_p.shape[1]) == labels[:, None], -np.inf, log_p)
        columns.append((*_likeliest(log_p), losses, *_likeliest(others)))
        done += len(log_p)
        if keep_embeddings:
            kept.append(embeddings)
    predictions, confidences, losses, rivals, rival_confidences = map(
        np.concatenate, zip(*columns, strict=True)
    )
    all_embeddings = np.concatenate(kept) if kept else None
    labels = np.asarray(split.labels)
    return Scores(
        labels, predictions, confidences, losses, rivals, rival_confidences, all_embeddings
    )


def _likeliest(log_p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return log_p.argmax(axis=1), np.exp(log_p.max(axis=1))


def compare_paths(model: Model, split: Split) -> tuple[float, list[float]]:
    """The share of images on which the two least alike paths give one class, and each's error.

    All copies of the head are compared, over up to `MOST_COMPARED_PATHS` paths under it.
    """
    classes = np.concatenate(
        [
            np.concatenate(
                [
                    log_p.argmax(-1)
                    for _, log_p in model.forward(inputs_of(split), path, with_each_head)
                ]
            )
            for path in model.paths_under_head(MOST_COMPARED_PATHS)
        ],
        axis=1,
    ).T
    agreement = min(np.mean(one == other) for one, other in itertools.combinations(classes, 2))
    return float(agreement), np.mean(classes != split.labels, axis=1).tolist()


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
    ways = chosen_ways(target.labels, ways, shots)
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
    figures |= recognition_figures(embeddings, target.labels, ways, shots, false_accept_rate)
    arrays = {"pair_scores": scores, "pair_same": same, "pair_folds": folds}
    return figures, arrays | picture_arrays(embeddings, target)
