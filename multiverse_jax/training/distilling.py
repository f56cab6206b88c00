"""A teacher, the unlabelled images that it may label, and its probabilities, computed once."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax import migrations
from multiverse_jax.config.settings import wants_own_teacher
from multiverse_jax.data.cache import cache_root, cached_folder, digest_of
from multiverse_jax.data.copies import are_copies
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.learnt import Learnt, Marks
from multiverse_jax.data.views import Unlabelled, training_views
from multiverse_jax.errors import UserError, listed
from multiverse_jax.inference.loading import open_model
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import read_json
from multiverse_jax.training.finetuning import base_digest, former_base_digest


@dataclasses.dataclass(frozen=True, eq=False)
class Teacher:
    """What a student learns from, as far as it is known before any image is decoded.

    Attributes:
        columns: For each of the student's classes, its place among the model's.
    """

    model: Model
    columns: list[int]
    unlabelled: Unlabelled | None

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the model and the unlabelled images in a run's identity."""
        return digest_of(base_digest(self.model), *self._beside_weights())[:16]

    @property
    def former_digest(self) -> str:
        return migrations.teacher_digest(former_base_digest(self.model), *self._beside_weights())

    def _beside_weights(self) -> tuple[Any, ...]:
        # The same weights answer otherwise at another depth or scale.
        shape = self.model.config.model.to_dict(), self.model.config.head.to_dict()
        return shape, self.columns, self.unlabelled.digest if self.unlabelled else ""


@dataclasses.dataclass(frozen=True, eq=False)
class Teaching:
    """A teacher that suits the student's splits.

    Attributes:
        extras: The rows of the unlabelled images that may be used.
        left_out: How many others there are, which are copies of held-out images.
        figures: For the result: how the teacher compared with its student, once that is known.
    """

    teacher: Teacher
    extras: np.ndarray
    left_out: int
    figures: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def load_teacher(config: ConfigDict, class_names: Sequence[str]) -> Teacher | None:
    """It uses no device."""
    distill = config.distill
    if not distill.teacher:
        if (wants_own_teacher(config) and not distill.spare_teacher) or distill.digest:
            raise UserError(
                "This needs a teacher that is trained already: --config.distill.teacher=MODEL."
            )
        return None
    model = open_model(distill.teacher, config.model.name).averaged()
    if unknown := [name for name in class_names if name not in model.class_names]:
        raise UserError(
            f"The teacher does not know these classes: {listed(unknown)}. Its own are "
            f"{listed(model.class_names)}. Train it on this data first, as with --config=photos."
        )
    columns = [model.class_names.index(name) for name in class_names]
    unlabelled = Unlabelled.at(distill.images, config.data) if distill.images else None
    return Teacher(model, columns, unlabelled)


def teaching_by(teacher: Teacher, data: ConfigDict, dataset: Dataset) -> Teaching:
    """Keeps the held-out images held out. `data` is the data section of the student's config."""
    usable = np.zeros(0, bool)
    if teacher.unlabelled:
        images, _ = teacher.unlabelled.views(dataset.preprocessing.geometry, data)
        usable = np.ones(len(images), bool)
        related = are_copies if data.grouping else migrations.are_copies
        for held_out in (dataset.validation, dataset.test, dataset.target):
            if held_out:
                usable &= ~related(images, held_out.images)
    return Teaching(teacher, np.flatnonzero(usable), int((~usable).sum()))


def learnt_from(teaching: Teaching, data: ConfigDict, dataset: Dataset) -> Learnt:
    """The record of the unlabelled images that a student trains on."""
    if not teaching.teacher.unlabelled:
        return Learnt()
    geometry = dataset.preprocessing.geometry
    marks = Marks.of(teaching.teacher.unlabelled.views(geometry, data)[0])
    used = Marks(*(array[teaching.extras] for array in vars(marks).values()))
    return Learnt.marked(geometry, used)


def targets(teaching: Teaching, config: ConfigDict, dataset: Dataset) -> np.ndarray:
    """Probabilities (N, classes) for the training images, and then for the unlabelled ones."""
    teacher, distill = teaching.teacher, config.distill
    geometry = teacher.model.preprocessing.geometry

    def compute(folder: Path) -> None:
        parts = [training_views(dataset, geometry, config.data)[0]]
        if teacher.unlabelled:
            parts.append(teacher.unlabelled.views(geometry, config.data)[0])
        found, total = [], sum(map(len, parts))
        with tqdm(desc="Asking the teacher", total=total, unit=" images", delay=1) as bar:
            for _, log_p in (batch for part in parts for batch in teacher.model.batches(part)):
                found.append(log_p[:, teacher.columns])
                bar.update(len(log_p))
        np.save(folder / "logits.npy", np.concatenate(found))

    key = digest_of(dataset.lineage.digest, teacher.digest)
    cached_folder(folder := cache_root(config.data.cache_dir) / "teachers" / key, compute)
    count = len(dataset.train)
    logits = np.load(folder / "logits.npy")[np.r_[:count, count + teaching.extras]]
    soft = scipy.special.softmax(logits / np.float32(distill.temperature), axis=1)
    soft[:count] *= 1 - distill.label_share
    soft[np.arange(count), dataset.train.labels] += distill.label_share
    return soft


def teacher_figures(teaching: Teaching, dataset: Dataset) -> dict[str, Any]:
    """Its size and fate, and its errors if its run was scored on the student's own splits."""
    teacher = teaching.teacher.model
    figures: dict[str, Any] = {"teacher_num_params": teacher.num_params}
    if teacher.folder and teacher.lineage.fingerprint == dataset.lineage.fingerprint:
        with contextlib.suppress(UserError):
            result = read_json(RunFolder(teacher.folder).result_file)
            for split in ("validation", "test"):
                if result[f"{split}_examples"] == len(getattr(dataset, split) or ()):
                    figures[f"teacher_{split}_error"] = result[f"{split}_error"]
    return figures | dict(teaching.figures)
