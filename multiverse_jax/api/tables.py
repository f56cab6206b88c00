"""The files in which rows of results and embeddings are written, and how each is recognised."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.text_files import write_csv as write_csv
from multiverse_jax.inference.files import Outputs
from multiverse_jax.storage import replacing


def holds_rows(columns: Sequence[str], path: Path) -> bool:
    """Whether `write_csv` wrote the file with these columns.

    One that a spreadsheet has saved since, perhaps with corrected labels, has lost our quotes.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = ",".join(columns) + "\n"
        return file.readline(len(header)) == header and _is_ours(file.readline(2**16))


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
