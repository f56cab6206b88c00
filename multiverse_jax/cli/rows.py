"""Results with a row for each image: as CSV in a file or on standard output, or as JSON."""

import argparse
import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from multiverse_jax.cli import flags
from multiverse_jax.storage import replacing

Row = Mapping[str, Any]

# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PATH_COLUMNS = ("path", "query")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=flags.file_ending(".csv"),
        metavar="FILE.csv",
        help="where to write the table (default: standard output)",
    )


def write(rows: Iterable[Row], arguments: argparse.Namespace) -> None:
    if not arguments.output:
        # A file name that is not valid text goes out as the bytes that it came as.
        sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
        (_write_json if arguments.json else _write_csv)(rows, sys.stdout)
        return
    with replacing(arguments.output) as file:
        # Spreadsheets need the byte-order mark to see UTF-8; pandas skips it.
        text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
        try:
            count = _write_csv(rows, text)
        finally:
            text.detach()
    written = {"output": str(arguments.output), "rows": count}
    print(json.dumps(written) if arguments.json else f"Wrote {count:,} rows to {arguments.output}.")


def _write_csv(rows: Iterable[Row], file: TextIO) -> int:
    table, count = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC), 0
    for count, row in enumerate(rows, start=1):
        if count == 1:
            file.write(",".join(row) + "\n")
        table.writerow([_as_text(column, cell) for column, cell in row.items()])
    return count


def _write_json(rows: Iterable[Row], file: TextIO) -> None:
    opening = "["
    for row in rows:
        file.write(f"{opening}\n  {json.dumps(row)}")
        opening = ","
    file.write("\n]\n")


def _as_text(column: str, cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"./{cell}" if column in _PATH_COLUMNS else f"'{cell}"
    return cell
