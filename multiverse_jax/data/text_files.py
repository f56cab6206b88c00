"""Reading a table or a pairs file, and writing rows as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from multiverse_jax.errors import UserError, explain_os_errors, like_a_formula
from multiverse_jax.storage import replacing

# Its rows take about ten times this in memory.
MAX_TEXT_BYTES = 200_000_000
_PATH_COLUMNS = ("path", "query")

Row = Mapping[str, Any]


def read_text(path: Path) -> str:
    with explain_os_errors(f"read {path}", "Check the path."):
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise UserError(
                f"{path} has {size / 1e6:,.0f} MB, and a table may have up to "
                f"{MAX_TEXT_BYTES / 1e6:,.0f} MB. Remove the columns or rows that are not needed."
            )
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise UserError(
                f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).'
            ) from error


def write_csv_file(rows: Iterable[Row], path: Path) -> int:
    """Returns the number of rows."""
    with replacing(path) as file:
        # Spreadsheets need the byte-order mark to see UTF-8; pandas skips it.
        text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
        try:
            return write_csv(rows, text)
        finally:
            text.detach()


def write_csv(rows: Iterable[Row], file: TextIO) -> int:
    table, count = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC), 0
    for count, row in enumerate(rows, start=1):
        if count == 1:
            file.write(",".join(row) + "\n")
        table.writerow([_as_text(column, cell) for column, cell in row.items()])
    return count


def _as_text(column: str, cell: Any) -> Any:
    if like_a_formula(cell):
        return f"./{cell}" if column in _PATH_COLUMNS else f"'{cell}"
    return cell
