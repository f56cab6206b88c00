"""A teacher, the unlabelled images that it may label, and its probabilities, computed once."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax.data.cache import cache_root, cached_folder, digest_of
from multiverse_jax.data.copies import are_copies
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.views import training_views, unlabelled_views
from multiverse_jax.errors import UserError, listed
from multiverse_jax.inference.loading import open_model
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import read_json
from multiverse_jax.training.finetuning import fingerprint_of
from multiverse_jax.training.leaks import check_unseen

Arrays = Mapping[str, Any] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Teaching:
    """What a student learns from.

    Attributes:
        columns: For each of the student's classes, its place among the teacher's.
        extras: The rows of the unlabelled images that may be used.
        left_out: How many others there are, which are copies of held-out images.
        digest: Of the teacher and the unlabelled images.
    """

    teacher: Model
    columns: list[int]
    extras: np.ndarray
    left_out: int
    digest: str


def teaching_for(config: ConfigDict, dataset: Dataset, arrays: Arrays) -> Teaching:
    """It uses no device."""
    teacher = open_model(config.distill.teacher, config.model.name).averaged()
    if unknown := [name for name in dataset.class_names if name not in teacher.class_names]:
        raise UserError(
            f"The teacher does not know these classes: {listed(unknown)}. Its own are "
            f"{listed(teacher.class_names)}. Train it on this data first, as with --config=photos."
        )
    check_unseen(teacher, config.data, dataset, arrays)
    usable, images_digest = np.zeros(0, bool), ""
    if config.distill.images:
        geometry = dataset.preprocessing.geometry
        images, _, images_digest = unlabelled_views(config.distill.images, geometry, config.data)
        usable = np.ones(len(images), bool)
        for held_out in (dataset.validation, dataset.test, dataset.target):
            if held_out:
                usable &= ~are_copies(images, held_out.images)
    columns = [teacher.class_names.index(name) for name in dataset.class_names]
    # The same weights answer otherwise at another depth or scale.
    shape = teacher.config.model.to_dict(), teacher.config.head.to_dict()
    digest = digest_of(fingerprint_of(teacher), shape, columns, images_digest)[:16]
    return Teaching(teacher, columns, np.flatnonzero(usable), int((~usable).sum()), digest)


def targets(teaching: Teaching, config: ConfigDict, dataset: Dataset, arrays: Arrays) -> np.ndarray:
    """Probabilities (N, classes) for the training images, and then for the unlabelled ones."""
    teacher, distill = teaching.teacher, config.distill
    geometry = teacher.preprocessing.geometry

    def compute(folder: Path) -> None:
        parts = [training_views(config.data, arrays, geometry)[0]]
        if distill.images:
            parts.append(unlabelled_views(distill.images, geometry, config.data)[0])
        found, total = [], sum(map(len, parts))
        with tqdm(desc="Asking the teacher", total=total, unit=" images", delay=1) as bar:
            for _, log_p in (batch for part in parts for batch in teacher.batches(part)):
                found.append(log_p[:, teaching.columns])
                bar.update(len(log_p))
        np.save(folder / "logits.npy", np.concatenate(found))

    key = digest_of(dataset.lineage.digest, teaching.digest)
    cached_folder(folder := cache_root(config.data.cache_dir) / "teachers" / key, compute)
    count = len(dataset.train)
    logits = np.load(folder / "logits.npy")[np.r_[:count, count + teaching.extras]]
    soft = scipy.special.softmax(logits / np.float32(distill.temperature), axis=1)
    soft[:count] *= 1 - distill.label_share
    soft[np.arange(count), dataset.train.labels] += distill.label_share
    return soft


def teacher_figures(teaching: Teaching, dataset: Dataset) -> dict[str, Any]:
    """Its size, and its errors if its run was scored on the student's own splits."""
    figures: dict[str, Any] = {"teacher_num_params": teaching.teacher.num_params}
    teacher = teaching.teacher
    if teacher.folder and teacher.lineage.fingerprint == dataset.lineage.fingerprint:
        with contextlib.suppress(UserError):
            result = read_json(RunFolder(teacher.folder).result_file)
            for split in ("validation", "test"):
                if result[f"{split}_examples"] == len(getattr(dataset, split) or ()):
                    figures[f"teacher_{split}_error"] = result[f"{split}_error"]
    return figures
