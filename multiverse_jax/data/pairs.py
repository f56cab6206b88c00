"""Pairs files in the format of Labeled Faces in the Wild (Huang et al. 2007)."""

import csv
import dataclasses
import re
from pathlib import Path

import numpy as np

from multiverse_jax.data.sources.named_files import composed
from multiverse_jax.data.text_files import read_text
from multiverse_jax.errors import UserError

_FOLDS = 10
_FORMAT = "A pair is NAME NUMBER NUMBER, or NAME NUMBER NAME NUMBER."

# A person's name and the number of one of their photos.
Photo = tuple[str, int]


@dataclasses.dataclass(frozen=True)
class NamedPair:
    first: Photo
    second: Photo
    line: int

    @property
    def same(self) -> bool:
        return self.first[0] == self.second[0]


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
            raise UserError(f"Line {number} of {path} is not a pair: {line[:80]!r}. {_FORMAT}")
    if not pairs:
        raise UserError(f"{path} has no pairs. {_FORMAT}")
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
