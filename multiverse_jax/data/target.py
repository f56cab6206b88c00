"""The target domain: images of classes that a model never saw, and the checks that it did not."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.classes import checked_classes, select_classes
from multiverse_jax.data.dataset import Target
from multiverse_jax.data.pairs import NamedPair, Photo
from multiverse_jax.data.sources.named_files import plain
from multiverse_jax.data.sources.source import Listing, Source
from multiverse_jax.data.splitting import evaluation_part
from multiverse_jax.errors import UserError, listed, printable

# Public sets have a few duplicates under different labels, which must not stop a run.
_TOLERATED_DUPLICATES = 0.05

logger = logging.getLogger(__name__)


def target_of_classes(
    source: Source, classes: Sequence[int | str], tuning: bool = False
) -> Listing:
    """The test images of `classes`, or of every class if none is given.

    For `tuning` it takes their training images, or all their images if the data has no splits.
    """
    part = source.listing.parts["train"] if tuning else evaluation_part(source)
    field = "tuning_classes" if tuning else "target_classes"
    present = np.unique(part.labels).tolist()
    chosen = sorted(set(checked_classes(source, classes, field) or present) & set(present))
    if len(chosen) < 2:
        raise UserError(
            f"Verification needs images of at least two target classes, and {source.name} gives "
            f"{len(chosen)}. Check the path and --config.data.{field}."
        )
    class_names = tuple(source.listing.class_names[number] for number in chosen)
    # Given classes are held out of the training data, whose warnings have been shown.
    warnings = () if classes else source.listing.warnings
    return Listing({"target": select_classes(part, chosen)}, class_names, warnings=warnings)


def target_of_pairs(
    source: Source, pairs: list[NamedPair], file: Path
) -> tuple[Listing, dict[str, np.ndarray]]:
    """The images that `pairs` name, where photo 4 of NAME is NAME/NAME_0004.jpg, and the pairs."""
    part, class_names = evaluation_part(source), source.listing.class_names
    if not part.short_names:
        raise UserError(f"A pairs file needs a folder for each person, which {source.name} is not.")
    rows_of: dict[Photo, list[int]] = {}
    for row, (path, label) in enumerate(zip(part.short_names, part.labels.tolist(), strict=True)):
        if number := re.search(r"(\d+)\.\w+$", path):
            rows_of.setdefault((class_names[label], int(number[1])), []).append(row)

    def find(photo: Photo, line: int) -> int:
        name, number = photo
        found = rows_of.get(photo, [])
        if not found:
            wanted = printable(f"{name}/{name}_{number:04}.jpg")
            raise UserError(
                f"Line {line} of {file} needs {wanted}, which is not in "
                f"{source.name}. Restore it: leaving the pair out would shift the folds."
            )
        if len(found) > 1:
            raise UserError(
                f"Line {line} of {file} could mean {part.images[found[0]]!s} or "
                f"{part.images[found[1]]!s}. Remove or rename one."
            )
        return found[0]

    named = [find(photo, pair.line) for pair in pairs for photo in (pair.first, pair.second)]
    rows, places = np.unique(named, return_inverse=True)
    classes, labels = np.unique(part.labels[rows], return_inverse=True)
    arrays = {
        "first": places[0::2].astype(np.int32),
        "second": places[1::2].astype(np.int32),
        "same": np.array([pair.same for pair in pairs]),
    }
    names = tuple(class_names[number] for number in classes)
    return Listing({"target": part.take(rows, labels)}, names), arrays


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
