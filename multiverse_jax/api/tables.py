"""The files in which rows of results and embeddings are written, and how each is recognised."""

import contextlib
import csv
import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from multiverse_jax.errors import like_a_formula
from multiverse_jax.inference.files import Outputs
from multiverse_jax.storage import replacing

Row = Mapping[str, Any]

_PATH_COLUMNS = ("path", "query")


def write_csv_file(rows: Iterable[Row], path: Path) -> int:
    """Returns the number of rows."""
    with replacing(path) as file:
        # Spreadsheets need the byte-order mark to see UTF-8; pandas skips it.
        text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
        try:
            return write_csv(rows, text)
        finally:
            text.detach()


def holds_rows(columns: Sequence[str], path: Path) -> bool:
    """Whether `write_csv` wrote the file with these columns.

    One that a spreadsheet has saved since, perhaps with corrected labels, has lost our quotes.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = ",".join(columns) + "\n"
        return file.readline(len(header)) == header and _is_ours(file.readline(2**16))


def write_csv(rows: Iterable[Row], file: TextIO) -> int:
    table, count = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC), 0
    for count, row in enumerate(rows, start=1):
        if count == 1:
            file.write(",".join(row) + "\n")
        table.writerow([_as_text(column, cell) for column, cell in row.items()])
    return count


def write_embeddings(batches: Iterable[Outputs], path: Path) -> tuple[int, int]:
    """As `numpy.savez`, but the embeddings wait on the disk until their number is known."""
    paths: list[str | int] = []
    with replacing(path) as file, tempfile.TemporaryFile(dir=path.parent) as waiting:
        for batch in batches:
            paths += batch.paths
            waiting.write(batch.embeddings.astype("<f4").tobytes())
        shape = len(paths), batch.embeddings.shape[1]
        waiting.seek(0)
        with zipfile.ZipFile(file, "w") as archive:
            with archive.open("paths.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(paths))
            with archive.open("embeddings.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(waiting, member)
    return shape


def _is_ours(line: str) -> bool:
    """Quoted text, or the position of an image that had no path."""
    return line.startswith('"') or line.partition(",")[0].isdecimal()


def holds_embeddings(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["embeddings.npy", "paths.npy"]
    return False


def _as_text(column: str, cell: Any) -> Any:
    if like_a_formula(cell):
        return f"./{cell}" if column in _PATH_COLUMNS else f"'{cell}"
    return cell
