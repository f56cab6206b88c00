"""The target domain: classes that a model never saw, and the pairs of their images to score.

Pairs files have the format of Labeled Faces in the Wild (Huang et al. 2007).
"""

import csv
import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.dataset import Pairs, Target
from multiverse_jax.data.learnt import Learnt
from multiverse_jax.data.sources.named_files import composed, plain
from multiverse_jax.data.sources.source import Listing, Source
from multiverse_jax.data.splitting import checked_classes, evaluation_part, select_classes
from multiverse_jax.data.text_files import read_text
from multiverse_jax.errors import UserError, listed, printable

# Public sets have a few duplicates under different labels, which must not stop a run.
_TOLERATED_DUPLICATES = 0.05
_FOLDS = 10
_PAIR_FORMAT = "A pair is NAME NUMBER NUMBER, or NAME NUMBER NAME NUMBER."

# A person's name and the number of one of their photos.
Photo = tuple[str, int]

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class NamedPair:
    first: Photo
    second: Photo
    line: int

    @property
    def same(self) -> bool:
        return self.first[0] == self.second[0]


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


def unlearnt_target(target: Target, record: Learnt) -> Target:
    """Without the few images that were learnt. Many mean a trained class under another name."""
    pictures, count = target.pictures, len(target.labels)
    assert pictures
    if not (learnt := record.among(pictures, count)).any():
        return target
    finding = f"{learnt.sum():,} of the target's {count:,} images are also training images"
    if learnt.mean() > _TOLERATED_DUPLICATES:
        raise UserError(
            f"{finding}, so this would not measure transfer. "
            "Remove them from the training data or from the target."
        )
    logger.warning("%s, and are left out.", finding)
    kept, pairs = ~learnt, target.pairs
    if pairs:
        whole, place = kept[pairs.first] & kept[pairs.second], np.cumsum(kept) - 1
        first, second, same, folds = (array[whole] for array in vars(pairs).values())
        pairs = Pairs(place[first], place[second], same, folds)
    images, labels = target.images[kept], target.labels[kept]
    return Target(images, labels, target.class_names, pairs, lambda at: pictures(at)[kept])


def read_pairs(path: Path) -> tuple[list[NamedPair], np.ndarray]:
    """The pairs in a file, and the fold of each."""
    text = composed(read_text(path))
    counts: list[int] = []
    pairs: list[NamedPair] = []
    for number, line in enumerate(text.splitlines(), 1):
        fields = _fields(line)
        if not fields or line.lstrip().startswith("#"):
            continue
        if not pairs and not counts and len(fields) <= 2 and all(map(str.isdecimal, fields)):
            counts = [int(field) for field in fields]
        elif pair := _parse(fields, number):
            pairs.append(pair)
        # Titles and column names may come first. A line with a photo's number is a lost pair.
        elif pairs or counts or re.search(r"[\s,;]\d{1,3}([\s,;]|$)", line):
            raise UserError(f"Line {number} of {path} is not a pair: {line[:80]!r}. {_PAIR_FORMAT}")
    if not pairs:
        raise UserError(f"{path} has no pairs. {_PAIR_FORMAT}")
    return pairs, _folds(np.array([pair.same for pair in pairs]), counts, path)


def _fields(line: str) -> list[str]:
    """Cells between tabs, commas or semicolons. A name in a cell may have spaces."""
    delimiter = next((mark for mark in "\t,;" if mark in line.strip()), " ")
    cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True), [])
    # pandas writes 4.0 in a column that has empty cells, as the fourth does.
    fields = [re.sub(r"^(\d+)\.0+$", r"\1", cell.strip()) for cell in cells if cell.strip()]
    words = " ".join(fields).split()
    return words if _parse(words, 0) and not _parse(fields, 0) else fields


def _parse(fields: list[str], line: int) -> NamedPair | None:
    if len(fields) == 3:
        fields = [fields[0], fields[1], fields[0], fields[2]]
    if len(fields) != 4 or not (fields[1].isdecimal() and fields[3].isdecimal()):
        return None
    return NamedPair((fields[0], int(fields[1])), (fields[2], int(fields[3])), line)


def _folds(same: np.ndarray, counts: list[int], path: Path) -> np.ndarray:
    """Cuts the matched and the mismatched pairs into equal runs, which gives LFW's own folds."""
    matched, mismatched = int(same.sum()), int((~same).sum())
    promised = int(np.prod(counts))
    if counts and not matched == mismatched == promised:
        raise UserError(
            f"The header of {path} promises {promised:,} matched and {promised:,} mismatched "
            f"pairs, but it has {matched:,} and {mismatched:,}. Restore the file or fix the header."
        )
    if min(matched, mismatched) < 2:
        raise UserError(f"{path} needs both matched and mismatched pairs, two or more of each.")
    count = counts[0] if len(counts) == 2 and counts[0] > 1 else min(_FOLDS, matched, mismatched)
    folds = np.empty(len(same), np.int32)
    folds[same] = np.arange(matched) * count // matched
    folds[~same] = np.arange(mismatched) * count // mismatched
    return folds
