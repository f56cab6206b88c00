"""Noticing a teacher that has learnt the student's held-out images, and would pass them on."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.views import hashes_at
from multiverse_jax.errors import UserError, listed
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import RunFolder

logger = logging.getLogger(__name__)

_FRACTIONS = "validation_fraction", "test_fraction"
_OTHER_SPLITTING_FIELDS = "name", "target_classes", "tuning_classes"
# Most data holds a few duplicates, and correcting a label moves an image to another split.
_TOLERATED_SHARE = 0.05


def check_unseen(
    teacher: Model, data: ConfigDict, dataset: Dataset, arrays: Mapping[str, Any] | None
) -> None:
    """`data` is the data section of the student's config."""
    theirs, target = teacher.config.data, dataset.target
    if target and (known := [name for name in target.class_names if name in teacher.class_names]):
        logger.warning(
            "The teacher knows the target's classes %s, so the transfer figures may be too high.",
            listed(known),
        )
    if teacher.lineage.fingerprint == dataset.lineage.fingerprint:
        for field in _FRACTIONS:
            if theirs[field] != data[field]:
                raise UserError(
                    f"The teacher was trained on this data with data.{field}={theirs[field]}, so "
                    "it may have learnt images that the student is scored on. "
                    f"Set --config.data.{field}={theirs[field]}."
                )
        if all(theirs[field] == data[field] for field in _OTHER_SPLITTING_FIELDS):
            return
    # Only a run folder records which images were learnt.
    if not (teacher.folder and len(learnt := RunFolder(teacher.folder).read_train_hashes())):
        return
    for split in ("validation", "test"):
        if places := dataset.places.get(split):
            seen = np.isin(hashes_at(data, arrays, places, teacher.preprocessing), learnt)
            finding = (
                f"The teacher was trained on {seen.sum():,} of the student's {len(seen):,} "
                f"{split} images, so the student's {split} error would be too low."
            )
            if seen.sum() > max(1, _TOLERATED_SHARE * len(seen)):
                raise UserError(f"{finding} Train the teacher on this data and these splits.")
            if seen.any():
                logger.warning("%s", finding)
