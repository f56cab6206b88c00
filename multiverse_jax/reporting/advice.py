"""What to try next: the likeliest cause of a run's mistakes, from the evidence in its folder."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import printable
from multiverse_jax.evaluation.intervals import interval
from multiverse_jax.reporting.curves import Records, curve
from multiverse_jax.reporting.overlays import spans
from multiverse_jax.reporting.page import Arrays, Result
from multiverse_jax.reporting.summary import sizes_in

_HIGH_ERROR, _CLEAR_GAP = 0.1, 0.05
# A training error is still falling if it ends below this share of its value halfway.
_FALLING = 0.85
_MUCH_CROPPED = 0.15
_MUCH_SHRUNK = 3
# Guessing between two classes errs half of the time.
_HARDLY_TOLD_APART = 0.3
# Weights from before this share of the steps show that the remaining ones did not help.
_LATE = 0.7
_FEW_MISTAKES = 8
_FEW_IMAGES = 10_000


def advice(config: ConfigDict, result: Result, records: Records, arrays: Arrays) -> str:
    """For a finished run on the user's own images. It is empty if the evidence points nowhere."""
    held_out = [split for split in ("validation", "test") if result.get(f"{split}_examples")]
    if config.data.name != "custom" or not held_out:
        return ""
    run = _Run(config, result, records, arrays, held_out)
    unlearnt = run.train_error > max(_HIGH_ERROR, run.least_error / 2)
    other = next(_other_test_images(run), "")
    if not unlearnt and run.least_error <= run.train_error + _CLEAR_GAP:
        return other or next(_teacher(run), "")
    causes = [
        *_spoilt_by_preparation(run),
        *filter(None, [other]),
        *_teacher(run),
        *(_not_learnt(run) if unlearnt else _learnt_by_heart(run)),
    ]
    errors = f"{run.train_error:.1%} on training images and {run.error:.1%} on held-out ones"
    reaches = "is" if run.train_error == result["train_error"] else "gets down to"
    # Two splits that differ have no one error between them.
    return other if causes[0] == other else f"The error {reaches} {errors}. {causes[0]}"


@dataclasses.dataclass
class _Run:
    config: ConfigDict
    result: Result
    records: Records
    arrays: Arrays
    held_out: list[str]

    @property
    def train_error(self) -> float:
        """Weights that were kept early say too little of what the net can learn."""
        kept = self.result["train_error"]
        batches = curve(self.records, "error")[:, 1]
        late = batches[len(batches) * 9 // 10 :]
        return min(kept, float(late.mean())) if len(late) and not self.improved_late else kept

    @property
    def improved_late(self) -> bool:
        return bool(self.result["best_step"] >= _LATE * self.result["steps"])

    @property
    def error(self) -> float:
        errors = [self.result[f"{split}_error"] for split in self.held_out]
        counts = [self.result[f"{split}_examples"] for split in self.held_out]
        return float(np.average(errors, weights=counts))

    @property
    def least_error(self) -> float:
        """Of a few images, only what their interval leaves beyond doubt counts."""
        return interval(self.error, sum(map(self.worth, self.held_out)))[0]

    def worth(self, split: str) -> float:
        return float(sizes_in(self.result, split)["effective_examples"])

    def ends(self, split: str) -> tuple[float, float]:
        return interval(self.result[f"{split}_error"], self.worth(split))

    def chose(self, field: str) -> bool:
        return any(row[0] == field for row in self.config.choices)

    def name(self, label: int) -> str:
        return f'"{printable(str(self.arrays["class_names"][label]))}"'

    @property
    def wrong_labels(self) -> np.ndarray:
        return self.arrays["labels"][self.arrays["labels"] != self.arrays["predictions"]]

    def pairs(self) -> Iterator[tuple[str, int, int]]:
        """Each two classes that are often confused, with those mistakes and with their images."""
        if "class_names" in self.arrays:
            labels, said = self.arrays["labels"], self.arrays["predictions"]
            wrong = np.sort(np.column_stack([labels, said])[labels != said])
            pairs, counts = np.unique(wrong, axis=0, return_counts=True)
            for n in np.argsort(-counts)[: np.sum(counts >= _FEW_MISTAKES)]:
                names = " and ".join(map(self.name, pairs[n]))
                yield names, int(counts[n]), int(np.isin(labels, pairs[n]).sum())

    @property
    def confused_pair(self) -> str:
        """A sentence on two of several classes, if most mistakes lie between them."""
        names, count, _ = next(self.pairs(), ("", 0, 0))
        if not count or 2 * count <= len(self.wrong_labels) or len(self.arrays["class_names"]) < 4:
            return ""
        return f"{count:,} of {len(self.wrong_labels):,} mistakes are between {names}"

    @property
    def larger_input(self) -> str:
        """A remedy, if the pictures have much more detail than the net was shown."""
        height, width, _ = self.result["image_shape"]
        sizes = self.arrays.get("original_sizes", np.array([(height, width)]))
        shrunk = self.config.data.crop * np.sqrt(np.median(sizes.prod(axis=1)) / (height * width))
        if shrunk < _MUCH_SHRUNK:
            return ""
        return (
            f"The net sees the pictures {shrunk:.0f} times smaller than they are. If the report's "
            "prepared images no longer show what decides the class, set "
            f"--config.data.image_size={2 * height}x{2 * width}."
        )

    @property
    def pretrained_is_untried(self) -> bool:
        start, distill = self.config.finetune, self.config.distill
        # A warm start is as small as the net, and no test of what a large one can do.
        tried = start.model or (start.digest and not start.warm_start) or distill.digest
        tried = tried or (distill.teacher_config and not distill.only_with_images)
        like_photos = self.result["image_shape"][-1] == 3 or bool(self.larger_input)
        return not tried and like_photos and self.result["train_examples"] < _FEW_IMAGES


_UNFREEZE = "let the trunk learn too, as --config=photos does"


def _spoilt_by_preparation(run: _Run) -> Iterator[str]:
    data = run.config.data
    if data.fit == "crop" and "original_sizes" in run.arrays:
        geometry = Geometry(*run.result["image_shape"])
        sizes = run.arrays["original_sizes"]
        shown = [spans(high, wide, geometry)[1].prod() / (high * wide) for high, wide in sizes]
        if (lost := 1 - np.mean(shown)) > _MUCH_CROPPED:
            yield (
                f"Cropping cuts off {lost:.0%} of a picture, and with it perhaps what decides the "
                "class. Set --config.data.fit=stretch."
            )
    # Mirroring that the run chose has passed a test on these images.
    if run.config.augment.flip and not run.chose("augment.flip") and run.train_error > _CLEAR_GAP:
        for names, mistakes, images in run.pairs():
            if mistakes > _HARDLY_TOLD_APART * images:
                yield (
                    f"The net can hardly tell {names} apart, and training mirrors the images. If "
                    "that turns the one into the other, set --config.augment.flip=False."
                )


def _other_test_images(run: _Run) -> Iterator[str]:
    if len(run.held_out) == 2 and run.ends("test")[0] > run.ends("validation")[1] + _CLEAR_GAP:
        yield (
            "The test error of {test_error:.1%} is far above the validation error of "
            "{validation_error:.1%}, so the test images differ from the rest, perhaps in camera, "
            "light or place. Add training images that are like them."
        ).format_map(run.result)


def _teacher(run: _Run) -> Iterator[str]:
    # The validation images chose the student's weights, and so flatter it.
    split = "test" if "teacher_test_error" in run.result else "validation"
    theirs = run.result.get(f"teacher_{split}_error")
    if theirs is None or "teacher_last_step" in run.result:
        return
    low, high = run.ends(split)
    if theirs < low:
        more = "more" if run.config.distill.images else "some"
        yield (
            f"The teacher's {split} error is only {theirs:.1%}, so the images suffice, and the "
            f"student has not taken up what the teacher knows. Give the teacher {more} unlabelled "
            "pictures to label for it (--config.distill.images=DIR), or use a larger student."
        )
    elif theirs > high:
        yield (
            f"The teacher's {split} error of {theirs:.1%} is above the student's, so it holds "
            "the student back. Train without a teacher."
        )


def _not_learnt(run: _Run) -> Iterator[str]:
    config, start = run.config, "So the net has not learnt its own images"
    errors = curve(run.records, "error")[:, 1]
    if config.finetune.freeze:
        yield f"{start}, since a frozen trunk's features do not suit them. Instead, {_UNFREEZE}."
    halfway, last = errors[len(errors) * 2 // 5 : len(errors) * 3 // 5 + 1], errors[-1:]
    falling = len(errors) < 3 or last.mean() < _FALLING * halfway.mean()
    if falling and run.improved_late:
        field = "steps" if config.train.steps else "epochs"
        yield (
            f"{start}, and it was still improving at the end. Train for longer, with "
            f"--config.train.{field}={3 * config.train[field]}."
        )
    start += ", and it had stopped improving, so more epochs are no remedy."
    if run.confused_pair:
        yield (
            f"{start} {run.confused_pair}. Look at those in the report: their labels may be mixed "
            "up, or they may be one class."
        )
    remedy = run.larger_input or (
        _PRETRAINED if run.pretrained_is_untried else "If they are right, use a larger net."
    )
    yield f'{start} Look for wrong labels under "Labels to check" in the report. {remedy}'


_PRETRAINED = (
    "If these are photos, try --config=photos, which starts from a pretrained net, and keep the "
    "run with the lower validation error."
)


def _learnt_by_heart(run: _Run) -> Iterator[str]:
    sizes = sizes_in(run.result, "train")
    text = "So the net has learnt its images, but they are too few to stand for new ones."
    if 2 * sizes["groups"] <= sizes["examples"]:
        text = (
            f"So the net has learnt its {sizes['examples']:,} images, but they show only about "
            f"{sizes['groups']:,} things. Photograph other things, and not the same ones again."
        )
    elif run.confused_pair:
        text += f" {run.confused_pair}, so add images of those two first."
    elif scarce := _scarce_class(run):
        text += f" {scarce}, so add images of that class first."
    else:
        text += " More images should help most."
    if run.config.finetune.freeze:
        yield f"{text} You can also {_UNFREEZE}."
    if run.pretrained_is_untried:
        yield f"{text} {_PRETRAINED}"
    if not any(run.config.augment.values()):
        yield f"{text} So may augmentation, of which this run had none."
    yield f"{text} {run.larger_input}".rstrip()


def _scarce_class(run: _Run) -> str:
    """A sentence on a class with few training images, if it has a large share of the mistakes."""
    if "train_counts" not in run.arrays or len(run.wrong_labels) < _FEW_MISTAKES:
        return ""
    counts, wrong = run.arrays["train_counts"], np.bincount(run.wrong_labels)
    worst = int(wrong.argmax())
    if 3 * wrong[worst] < wrong.sum() or 2 * counts[worst] > counts.mean():
        return ""
    return (
        f"{wrong[worst]:,} of {wrong.sum():,} mistakes are on {run.name(worst)}, which has only "
        f"{counts[worst]:,} training images"
    )
