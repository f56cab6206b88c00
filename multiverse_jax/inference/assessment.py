"""Everything that a finished run reports about its model."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.complexity import bound_from_kernels
from multiverse_jax.evaluation.joint_bayesian import JointBayesian
from multiverse_jax.evaluation.spectra import covariance_spectrum, effective_rank, fisher_spectrum
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.review import IMAGES_KEPT, review_arrays, worst_rows
from multiverse_jax.inference.scoring import Scores, compare_paths, score, verify
from multiverse_jax.models.weights import kernels_in_order, largest_cosine

logger = logging.getLogger(__name__)

# Spectra and Joint Bayesian cost the cube of the width, and an embedding for each image.
WIDEST_ANALYSED_EMBEDDING = 1024
# With fewer, a single image is over 2 points of error.
_FEW_VALIDATION_IMAGES = 50

Figures = dict[str, Any]
Arrays = dict[str, np.ndarray]


def assess(model: Model, dataset: Dataset) -> tuple[Figures, Arrays]:
    """The figures of `result.json` and the arrays of `evaluation.npz`."""
    analysed = model.params["head"]["kernel"].shape[1] <= WIDEST_ANALYSED_EMBEDDING
    train = score(model, dataset.train, keep_embeddings=analysed and dataset.target is not None)
    validation = (
        score(model, dataset.validation, keep_embeddings=analysed) if dataset.validation else None
    )
    test = score(model, dataset.test) if dataset.test else None
    figures: Figures = {"num_params": model.num_params}
    scored = {"train": train, "validation": validation, "test": test}
    for name, scores in scored.items():
        figures[f"{name}_error"] = scores.error if scores else None
        figures[f"{name}_examples"] = len(scores.labels) if scores else 0
    if warning := validation_warning(figures):
        logger.warning("%s", warning)
    if _theorem_3_applies(model) and (kernels := kernels_in_order(model.classifier, model.params)):
        figures["complexity_factor"] = dataclasses.asdict(bound_from_kernels(kernels))

    shown = dataset.test or dataset.validation or dataset.train
    arrays = _predictions(test or validation or train, shown)
    arrays |= review_arrays(dataset, {name: s for name, s in reversed(scored.items()) if s})
    arrays["train_hashes"] = dataset.train_hashes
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
    if not 0 < (count := figures.get("validation_examples") or 0) < _FEW_VALIDATION_IMAGES:
        return ""
    return (
        f"The weights were chosen on only {count} validation image(s), so luck had a large part, "
        "and the validation error flatters them. Add images, or raise data.validation_fraction."
    )


def _theorem_3_applies(model: Model) -> bool:
    """It needs a plain chain of linear maps and ReLUs, from the lowest layer with copies up."""
    trunk = model.classifier.trunk
    shortcuts = getattr(trunk, "residual", False) and trunk.copies
    return not (shortcuts or model.classifier.cosine_scale)


def _predictions(scores: Scores, split: Split) -> Arrays:
    worst = worst_rows(scores, IMAGES_KEPT)
    return {
        "labels": scores.labels,
        "predictions": scores.predictions,
        "confidences": scores.confidences,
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
