"""A teacher teaches only until its student is known to do better."""

import dataclasses
import logging
import math

import numpy as np

from multiverse_jax.data import probe
from multiverse_jax.data.batches import BatchOrder
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.views import split_pictures
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.training import hosts
from multiverse_jax.training.checkpoints import Progress
from multiverse_jax.training.compiled import CompiledRun
from multiverse_jax.training.loop import fit

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Standing:
    """A teacher's and the probe's errors on `count` of the student's images of one `split`.

    Attributes:
        hopeless: Whether even the probe does better than the teacher, by more than chance.
    """

    split: str
    count: int
    error: float
    probe_error: float
    hopeless: bool

    @property
    def goal(self) -> float:
        """The error below which the student is the better, by more than a standard error."""
        return self.error - math.sqrt(self.error * (1 - self.error) / self.count)

    def note(self, step: int) -> str:
        errs = f"It gets {self.error:.1%} of the {self.split} images wrong"
        if step:
            return f"The teacher was dropped after step {step:,}. {errs}, and the student fewer."
        return (
            f"The teacher did not teach. {errs}, and a quick test on edges {self.probe_error:.1%}. "
            "Either it does not suit these images, or its classes mean other things."
        )


def fit_student(compiled: CompiledRun, folder: RunFolder) -> tuple[CompiledRun, Model, Progress]:
    """As `fit`, with the run whose teaching says what became of the teacher.

    A checkpoint holds the lowest validation error so far, so it also says who teaches from there.
    """
    assert compiled.teaching
    standing = hosts.on_primary(lambda: standing_of(compiled))
    figures: dict[str, float | str] = {}
    if standing.split == "validation":
        figures["teacher_validation_error"] = standing.error
    step: int | None = 0
    if not standing.hopeless:
        model, progress = fit(compiled, folder, standing.goal)
        step = hosts.on_primary(lambda: _step_of_overtaking(folder, standing, compiled.total_steps))
    if step is not None:
        logger.warning("%s", standing.note(step))
        figures |= {"teacher_last_step": step, "teacher_note": standing.note(step)}
        model, progress = fit(on_labels_alone(compiled), folder)
    teaching = dataclasses.replace(compiled.teaching, figures=figures)
    return dataclasses.replace(compiled, teaching=teaching), model, progress


def standing_of(compiled: CompiledRun) -> Standing:
    """On the validation images, or else on some of the training images."""
    assert compiled.teaching
    teacher, dataset = compiled.teaching.teacher, compiled.dataset
    rows = probe.sample_rows(dataset.train.labels)
    sample = _thumbnails(dataset.train.take(rows))
    pictures = split_pictures(
        dataset, "validation" if dataset.validation else "train", compiled.config.data
    )
    images = pictures(teacher.model.preprocessing.geometry)
    if held_out := dataset.validation:
        name, labels = "validation", held_out.labels
        by_probe = probe.is_right_on(sample, _thumbnails(held_out))
    else:
        name, labels, images = "training", sample.labels, images[rows]
        by_probe = probe.is_right_in_folds(sample)
    answers = [log_p[:, teacher.columns].argmax(1) for _, log_p in teacher.model.batches(images)]
    right = np.concatenate(answers) == labels
    hopeless = by_probe.sum() - right.sum() > math.sqrt(np.sum(by_probe != right))
    errors = float(np.mean(~right)), float(np.mean(~by_probe))
    return Standing(name, len(labels), *errors, bool(hopeless))


def _thumbnails(split: Split) -> Split:
    return probe.thumbnails(list(split.images), split.labels, split.groups)


def _step_of_overtaking(folder: RunFolder, standing: Standing, total_steps: int) -> int | None:
    records = (record for record in folder.read_metrics() if record["step"] < total_steps)
    return next((r["step"] for r in records if r.get("validation_error", 1) < standing.goal), None)


@dataclasses.dataclass(frozen=True, eq=False)
class _LabelledOnly(BatchOrder):
    """Epochs keep their length, and each unlabelled image gives its turn to a labelled one."""

    labelled: int = 0

    def rows(self, step: int) -> np.ndarray:
        return super().rows(step) % self.labelled


def on_labels_alone(compiled: CompiledRun) -> CompiledRun:
    """The same compiled step, with the labels in place of the teacher's probabilities."""
    labels, targets = compiled.dataset.train.labels, np.zeros_like(compiled.examples["label"])
    targets[np.arange(len(labels)), labels] = 1
    order = _LabelledOnly(**vars(compiled.order), labelled=len(labels))
    examples = {**compiled.examples, "label": targets}
    return dataclasses.replace(compiled, examples=examples, order=order)
