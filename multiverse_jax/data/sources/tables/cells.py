"""From a table's text to its headings and columns. The cells that name files show where it is."""

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.named_files import plain
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.data.text_files import read_text
from multiverse_jax.errors import UserError, listed

# Without spaces, in lower case. They decide where the cells do not.
HEADINGS = {
    "path": {"path", "paths", "file", "files", "filename", "filepath", "image", "images"}
    | {"imagepath", "imagefile", "imagename", "img", "imgpath", "photo", "picture"},
    "label": {"label", "labels", "class", "classname", "category", "target"},
    "split": {"split", "subset", "set", "dataset", "partition", "usage", "fold", "holdout"},
}
# Spreadsheets save TRUE and FALSE in their user's language.
_YES = ("true", "yes", "t", "y", "x", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_NO = ("false", "no", "f", "n", "falsch", "faux", "falso", "onwaar")
_SEPARATORS = ",;\t| "
ROWS_SAMPLED = 200

# A row's line number and its cells.
Row = tuple[int, list[str]]


class NoLabelsError(UserError):
    """The table does not label images. Beside one that does, it is merely left out."""


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """Without a header, a column goes by its `number`, which counts from 1."""

    number: int
    heading: str
    cells: Sequence[str]

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"column {self.number}"

    @property
    def key(self) -> str:
        return key_of(self.heading)

    @functools.cached_property
    def is_binary(self) -> bool:
        """Even with a few stray values, so that these are refused and the column is not dropped."""
        filled = list(filter(None, self.cells))
        return sum(truth(cell) is not None for cell in filled) > 0.8 * len(filled)

    @functools.cached_property
    def marks(self) -> np.ndarray:
        return np.array([bool(truth(cell)) for cell in self.cells])


@dataclasses.dataclass(frozen=True)
class Table:
    """Each column has a cell for each of `lines`."""

    path: Path
    columns: list[Column]
    lines: list[int]
    rows_above: int = 0

    def refusal(self, row: int, finding: str) -> UserError:
        return UserError(f"Line {self.lines[row]} of {self.path} {finding}")

    def refuse(self, column: Column, is_wrong: Callable[[str], object], finding: str) -> None:
        """Refuses the first wrong cell. `finding` may have the fields {cell} and {column}."""
        for row, cell in enumerate(column.cells):
            if is_wrong(cell):
                raise self.refusal(row, finding.format(cell=repr(cell), column=column))


def names_of(columns: Sequence[Column]) -> str:
    return listed(list(map(str, columns)), 12)


@functools.lru_cache(maxsize=64)
def truth(cell: str) -> bool | None:
    """
    >>> [truth(cell) for cell in ("TRUE", "0.0", "1E+00", "2", "")]
    [True, False, True, None, None]
    """
    with contextlib.suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return cell.lower() in _YES if cell.lower() in _YES + _NO else None


def key_of(heading: str) -> str:
    return plain(heading).replace(" ", "")


def read_table(path: Path, finder: FileFinder) -> Table:
    text = read_text(path)
    if path.suffix.lower() == ".jsonl":
        return _from_json(text, path)
    try:
        separator, names_file = _separator(text, finder, path)
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise UserError(f"{path} is not a readable table ({error}). Check its quotes.") from error
    header, first = _header(rows[:ROWS_SAMPLED], names_file)
    headings = header or [""] * len(rows[first][1])
    # Tables that were joined repeat their header.
    body = [(line, cells) for line, cells in rows[first:] if cells != header]
    for line, cells in body:
        if any(cells[len(headings) :]):
            raise UserError(
                f"Line {line} of {path} has more cells than the first row. "
                "Put quotes around a cell that contains the separator."
            )
    return _table(path, headings, body, first - bool(header))


def _table(path: Path, headings: list[str], body: list[Row], rows_above: int = 0) -> Table:
    filled = itertools.zip_longest(headings, *(cells for _, cells in body), fillvalue="")
    columns = [Column(n, own[0], own[1:]) for n, own in enumerate(filled, 1) if n <= len(headings)]
    return Table(path, columns, [line for line, _ in body], rows_above)


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _separator(text: str, finder: FileFinder, path: Path) -> tuple[str, Callable[[str], object]]:
    """The one under which most rows name a file, and the test by which they do."""
    start = text[: 1 << 20]
    samples = {
        mark: list(itertools.islice(_rows(start, mark), ROWS_SAMPLED)) for mark in _SEPARATORS
    }
    sampled = (cell for rows in samples.values() for _, cells in rows for cell in cells)
    for names_file in finder.tests(sampled):
        counts = {
            mark: sum(len(cells) > 1 and any(map(names_file, cells)) for _, cells in rows)
            for mark, rows in samples.items()
        }
        if any(counts.values()):
            return max(counts, key=counts.__getitem__), names_file
    if all(len(cells) < 2 for rows in samples.values() for _, cells in rows):
        raise NoLabelsError(f"{path} has no column of labels.")
    lines = [line[:60] for line in start.splitlines() if line.strip()]
    raise NoLabelsError(
        f"{path} lists no images with labels: no row has both a file in or below {finder.base} and "
        f"another cell. It starts with {' / '.join(lines[:2])!r}. If the images are elsewhere, add "
        "--config.data.image_folder=FOLDER."
    )


def _header(rows: list[Row], names_file: Callable[[str], object]) -> tuple[list[str], int]:
    """The header, if there is one, and the place of the first row that lists an image."""

    def known(place: int) -> int:
        keys = set(map(key_of, rows[place][1]))
        return sum(bool(keys & headings) for headings in (*HEADINGS.values(), {"id"}))

    def lists_missing_image(place: int) -> bool:
        """If so, all its cells but the file's come again further down."""
        cells = rows[place][1]
        later = {pair for _, row in rows[place + 1 :] if row != cells for pair in enumerate(row)}
        filled = [pair for pair in enumerate(cells) if pair[1]]
        repeated = len(filled) > 1 and sum(pair not in later for pair in filled) < 2
        return any(map(has_image_suffix, cells)) or (repeated and not known(place))

    def lists_image(place: int) -> bool:
        cells = rows[place][1]
        return len(cells) > 1 and known(place) < 2 and any(map(names_file, cells))

    first = next(filter(lists_image, range(len(rows))), 0)
    missing = list(filter(lists_missing_image, range(first)))
    above = [p for p in range(first) if p not in missing and len(rows[p][1]) > 1]
    if above := [p for p in above if known(p) or sum(map(bool, rows[p][1])) > 1]:
        place = max(reversed(above), key=known)
        return rows[place][1], place + 1
    return [], min([*missing, first])


def _from_json(text: str, path: Path) -> Table:
    """An object on each line, as in the metadata.jsonl of Hugging Face."""
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except (json.JSONDecodeError, TypeError) as error:
            raise UserError(f"Line {number} of {path} is not one whole JSON object.") from error
    headings = list(dict.fromkeys(key for record in records.values() for key in record))
    body = [
        (line, ["" if value is None else str(value).strip() for value in map(record.get, headings)])
        for line, record in records.items()
    ]
    return _table(path, headings, body)
