"""From a table's text to its headings and columns. The cells that name files show where it is."""

import csv
import dataclasses
import io
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.named_files import plain
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.data.text_files import read_text
from multiverse_jax.errors import UserError

# Without spaces, in lower case. They decide where the cells do not.
HEADINGS = {
    "path": {"path", "paths", "file", "files", "filename", "filepath", "image", "images"}
    | {"imagepath", "imagefile", "imagename", "img", "imgpath", "photo", "picture"},
    "label": {"label", "labels", "class", "classname", "category", "target"},
    "split": {"split", "subset", "set", "dataset", "partition", "usage", "fold", "holdout"},
}
_SEPARATORS = ",;\t| "
ROWS_SAMPLED = 200

# A row's line number and its cells.
Row = tuple[int, list[str]]


class NoLabelsError(UserError):
    """The table does not label images. Beside one that does, it is merely left out."""


@dataclasses.dataclass(frozen=True)
class Table:
    """Each column has a cell for each of `lines`. Without a header, columns go by their number."""

    path: Path
    headings: list[str]
    columns: list[tuple[str, ...]]
    lines: list[int]
    rows_above: int = 0

    def key(self, column: int) -> str:
        return key_of(self.headings[column])

    def name(self, column: int) -> str:
        return repr(self.headings[column]) if self.headings[column] else f"column {column + 1}"

    def refusal(self, row: int, finding: str) -> UserError:
        return UserError(f"Line {self.lines[row]} of {self.path} {finding}")


def key_of(heading: str) -> str:
    return plain(heading).replace(" ", "")


def read_table(path: Path, finder: FileFinder) -> Table:
    text = read_text(path)
    try:
        if path.suffix.lower() == ".jsonl":
            return _from_json(text, path)
        separator, names_file = _separator(text, finder, path)
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise UserError(f"{path} is not a readable table ({error}). Check its quotes.") from error
    header, first = _header(rows[:ROWS_SAMPLED], names_file)
    width = len(header or rows[first][1])
    # Tables that were joined repeat their header.
    body = [(line, cells) for line, cells in rows[first:] if cells != header]
    for line, cells in body:
        if any(cells[width:]):
            raise UserError(
                f"Line {line} of {path} has more cells than the first row. "
                "Put quotes around a cell that contains the separator."
            )
        cells += [""] * (width - len(cells))
    columns = list(zip(*(cells[:width] for _, cells in body), strict=True))
    lines = [line for line, _ in body]
    return Table(path, header or [""] * width, columns, lines, first - bool(header))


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
    for names_file in (finder.is_literal, finder.matches):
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
    columns = [
        tuple(
            "" if record.get(key) is None else str(record[key]).strip()
            for record in records.values()
        )
        for key in headings
    ]
    return Table(path, headings, columns, list(records))
