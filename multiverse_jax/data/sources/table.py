"""A table of paths and labels, as a spreadsheet saves it."""

import csv
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.named_files import class_name, files_origin, plain
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Origin
from multiverse_jax.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_SEPARATORS = ",;\t"
_MOST_ROWS_ABOVE_HEADER = 50
# Without spaces, in lower case. A column with the role's own name wins over the others.
_HEADINGS = {
    "path": {"path", "paths", "file", "files", "filename", "filepath", "image", "images"}
    | {"imagepath", "imagefile", "imagename", "img", "imgpath", "photo", "picture"},
    "label": {"label", "labels", "class", "classname", "category", "target"},
    "split": {"split"},
}

# A row's line number and its cells.
Row = tuple[int, list[str]]


def table_origin(table: Path, root: Path) -> Origin:
    try:
        text = table.read_text(encoding="utf-8-sig")
        columns, rows = _layout(text, table)
    except UnicodeDecodeError as error:
        raise UserError(f'{table} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except csv.Error as error:
        raise UserError(f"{table} is not a readable table ({error}). Check its quotes.") from error
    columns = _split_by_content(rows, columns) | columns
    listing: dict[str, dict[str, set[str]]] = {}
    for line, cells in rows:
        row = {role: cells[index] if index < len(cells) else "" for role, index in columns.items()}
        if "\n" in row["path"] + row["label"]:
            raise UserError(f"A cell of {table} runs over lines, to line {line}. Check its quotes.")
        if empty := [role for role, cell in row.items() if not cell]:
            raise UserError(f"Line {line} of {table} has no {empty[0]}. Fill it in or remove it.")
        split = SPLIT_SPELLINGS.get(row.get("split", "train").lower())
        if not split:
            raise UserError(
                f"Line {line} of {table} has the split {row['split']!r}. "
                "Use train, validation or test."
            )
        file = os.path.normpath(table.parent / row["path"].replace("\\", "/"))
        listing.setdefault(split, {}).setdefault(class_name(row["label"]), set()).add(file)
    if not listing:
        raise UserError(f"{table} lists no images under its header.")
    # In a folder's order, so that sorting the table changes nothing.
    ordered = {
        split: {label: sorted(files, key=Path) for label, files in classes.items()}
        for split, classes in sorted(listing.items())
    }
    return files_origin(ordered, table, root)


def _layout(text: str, table: Path) -> tuple[dict[str, int], list[Row]]:
    """The column of each role, and the rows that list images."""
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, header in itertools.islice(rows, _MOST_ROWS_ABOVE_HEADER):
            if columns := _columns(header, table):
                return columns, list(_checked(rows, header, table))
    for separator in _SEPARATORS:
        # Without a header, two columns are clear if the first row shows which has the files.
        _, first = next(_rows(text, separator), (0, []))
        is_file = [has_image_suffix(cell) for cell in first]
        if sorted(is_file) == [False, True]:
            columns = {"path": is_file.index(True), "label": is_file.index(False)}
            return columns, list(_checked(_rows(text, separator), first, table))
    raise UserError(
        f'{table} needs a header row with the columns "path" and "label". '
        f"It starts with {text.lstrip()[:80].partition(chr(10))[0]!r}."
    )


def _split_by_content(rows: list[Row], columns: dict[str, int]) -> dict[str, int]:
    """Under any heading, a column that holds only the names of splits gives them."""
    for index, cells in enumerate(itertools.zip_longest(*(c for _, c in rows), fillvalue="")):
        splits = {SPLIT_SPELLINGS.get(cell.lower()) for cell in cells if cell}
        if index not in columns.values() and len(splits) > 1 and None not in splits:
            return {"split": index}
    return {}


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _checked(rows: Iterator[Row], header: list[str], table: Path) -> Iterator[Row]:
    """Refuses rows in which a stray separator would go unnoticed."""
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"Line {line} of {table} has more cells than the first row. "
                "Put quotes around a cell that contains the separator."
            )
        # Tables that were joined repeat their header.
        if cells != header or any(map(has_image_suffix, cells)):
            yield line, cells


def _columns(header: list[str], table: Path) -> dict[str, int]:
    names = [plain(cell).replace(" ", "") for cell in header]
    found = {
        role: [index for index, name in enumerate(names) if name == role]
        or [index for index, name in enumerate(names) if name in headings]
        for role, headings in _HEADINGS.items()
    }
    if not (found["path"] and found["label"]):
        return {}
    for role, indices in found.items():
        if len(indices) > 1:
            first, second = (header[index] for index in indices[:2])
            raise UserError(
                f"In {table}, either {first!r} or {second!r} could be the {role}. "
                f'Name one column "{role}".'
            )
    return {role: indices[0] for role, indices in found.items() if indices}
