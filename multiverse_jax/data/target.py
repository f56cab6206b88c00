"""The target domain: images of classes that a model never saw, and the checks that it did not."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.dataset import Target
from multiverse_jax.data.decoded import DecodePlan, Selection
from multiverse_jax.data.pairs import NamedPair, Photo
from multiverse_jax.data.planning import checked_classes, evaluation_part, select_classes
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.named_files import plain
from multiverse_jax.data.sources.source import Origin
from multiverse_jax.errors import UserError, listed

# Public sets have a few duplicates under different labels, which must not stop a run.
_TOLERATED_DUPLICATES = 0.05

logger = logging.getLogger(__name__)


def plan_classes(
    origin: Origin, geometry: Geometry, classes: Sequence[int | str], tuning: bool = False
) -> DecodePlan:
    """The test images of `classes`, or of every class if none is given.

    For `tuning` it takes their training images, or all their images if the data has no splits.
    """
    part = origin.source.parts["train"] if tuning else evaluation_part(origin)
    field = "tuning_classes" if tuning else "target_classes"
    present = np.unique(part.labels).tolist()
    chosen = sorted(set(checked_classes(origin, classes, field) or present) & set(present))
    if len(chosen) < 2:
        raise UserError(
            f"Verification needs images of at least two target classes, and {origin.name} gives "
            f"{len(chosen)}. Check the path and --config.data.{field}."
        )
    class_names = tuple(origin.source.class_names[number] for number in chosen)
    return DecodePlan({"target": select_classes(part, chosen)}, class_names, geometry)


def plan_pairs(
    origin: Origin, geometry: Geometry, pairs: list[NamedPair], folds: np.ndarray, file: Path
) -> DecodePlan:
    """The images that `pairs` name, where photo 4 of NAME is NAME/NAME_0004.jpg."""
    part, class_names = evaluation_part(origin), origin.source.class_names
    if not part.files:
        raise UserError(f"A pairs file needs a folder for each person, which {origin.name} is not.")
    rows_of: dict[Photo, list[int]] = {}
    for row, (path, label) in enumerate(zip(part.files, part.labels.tolist(), strict=True)):
        if number := re.search(r"(\d+)\.\w+$", path):
            rows_of.setdefault((class_names[label], int(number[1])), []).append(row)

    def find(photo: Photo, line: int) -> int:
        name, number = photo
        found = rows_of.get(photo, [])
        if not found:
            raise UserError(
                f"Line {line} of {file} needs {name}/{name}_{number:04}.jpg, which is not in "
                f"{origin.name}. Restore it: leaving the pair out would shift the folds."
            )
        if len(found) > 1:
            raise UserError(
                f"Line {line} of {file} could mean {part.files[found[0]]} or "
                f"{part.files[found[1]]}. Remove or rename one."
            )
        return found[0]

    named = [find(photo, pair.line) for pair in pairs for photo in (pair.first, pair.second)]
    rows, places = np.unique(named, return_inverse=True)
    classes, labels = np.unique(part.labels[rows], return_inverse=True)
    arrays = {
        "first": places[0::2].astype(np.int32),
        "second": places[1::2].astype(np.int32),
        "same": np.array([pair.same for pair in pairs]),
        "folds": folds,
    }
    names = tuple(class_names[number] for number in classes)
    remedy = "Restore them: leaving their pairs out would shift the folds."
    splits = {"target": Selection(part.images, rows, labels)}
    return DecodePlan(splits, names, geometry, arrays, if_damaged=remedy)


def refuse_overlap(trained_class_names: Sequence[str], target: Target) -> None:
    """Refuses a target with classes that were trained on, whatever their case and spacing.

    Two unrelated sets can both count their classes 0, 1, 2, so a shared plain number only gets a
    warning. Padded numbers, such as CASIA-WebFace's 0000045, are identities like any name.
    """
    trained = set(map(plain, trained_class_names))
    shared = [name for name in target.class_names if plain(name) in trained]
    if named := [name for name in shared if not re.fullmatch(r"0|[1-9]\d*", name)]:
        raise UserError(
            f"{len(named):,} of the target's {len(target.class_names):,} classes were trained on "
            f"({listed(named, 3)}), so this would not measure transfer. "
            "Remove them from the training data or from the target."
        )
    if shared:
        logger.warning(
            "The target and the training data both have classes numbered %s. "
            "If these are the same classes, the result does not measure transfer.",
            listed(shared, 3),
        )


def refuse_trained_images(trained_hashes: np.ndarray, target_hashes: np.ndarray) -> None:
    """Catches what names cannot: training images that are in the target under another name."""
    shared = int(np.isin(target_hashes, trained_hashes).sum())
    finding = f"{shared:,} of the target's {len(target_hashes):,} images are also training images"
    if shared > _TOLERATED_DUPLICATES * len(target_hashes):
        raise UserError(
            f"{finding}, so this would not measure transfer. "
            "Remove them from the training data or from the target."
        )
    if shared:
        logger.warning("%s.", finding)
