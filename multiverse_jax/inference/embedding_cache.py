"""The embeddings of a folder's files, kept so that no picture is decoded twice.

A folder has one file of records for each model. New records are appended, so an interrupted command
loses nothing, and each has a checksum, so damage costs only those that it hits.
"""

import contextlib
import hashlib
import logging
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.cache import CLOCK_TICK_NS, locked
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import blocks
from multiverse_jax.inference.predicting import ImageReader
from multiverse_jax.storage import replacing

logger = logging.getLogger(__name__)

_KEY_BYTES = 16
_NO_KEY = bytes(_KEY_BYTES)


def cached_embeddings(
    reader: ImageReader, files: Sequence[str], store: Path
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places in `files` and the embeddings of some readable ones at a time.

    A file is recognised by its path, size and times, or failing that by its content.
    """
    with contextlib.ExitStack() as stack:
        records = _Records(store, reader.model.embedding_size)
        with records.unless_unwritable():
            stack.enter_context(locked(store))
        stored = records.read()
        by_stamp, by_content = _index(stored)
        stamps = [_stamp(file) for file in files]
        found = np.array([by_stamp.get(stamp, -1) for stamp in stamps])
        contents = {n: _content(files[n]) for n in np.flatnonzero(found < 0).tolist()}
        for place, content in contents.items():
            found[place] = by_content.get(content, -1)

        places = np.flatnonzero(found >= 0)
        # Records that no file needs are dropped once they are the greater part.
        compact = len(stored) > 2 * len(places)
        if compact:
            records.keep(stored, np.unique(found[places]))
        for block in blocks(len(places), records.width):
            some = places[block]
            embeddings = stored["embedding"][found[some]]
            moved = [n in contents and stamps[n] != _NO_KEY for n in some.tolist()]
            records.add([stamps[n] + contents[n] for n in some[moved]], embeddings[moved])
            yield some, embeddings

        if len(missing := np.flatnonzero(found < 0)):
            for batch in reader.outputs(
                [files[n] for n in missing.tolist()], may_all_fail=len(places) > 0
            ):
                some = missing.take(batch.rows)
                # A file that changed meanwhile must not lend its embedding to the old content.
                same = [_content(files[n]) == contents[n] for n in some]
                records.add([stamps[n] + contents[n] for n in some[same]], batch.embeddings[same])
                yield some, batch.embeddings


class _Records:
    """The cache only saves time, so one that cannot be written is done without."""

    def __init__(self, file: Path, width: int) -> None:
        self.file, self.width, self.writable = file, width, True
        keys = "keys", np.uint8, (2 * _KEY_BYTES,)
        self.dtype = np.dtype([keys, ("embedding", "<f4", (width,)), ("checksum", "<u4")])

    def read(self) -> np.ndarray:
        with contextlib.suppress(OSError):
            if count := self.file.stat().st_size // self.dtype.itemsize:
                return np.memmap(self.file, self.dtype, "r", shape=(count,))
        return np.zeros(0, self.dtype)

    def add(self, keys: Sequence[bytes], embeddings: np.ndarray) -> None:
        if not (keys and self.writable):
            return
        new = np.zeros(len(keys), self.dtype)
        new["keys"] = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        new["embedding"] = embeddings
        new["checksum"] = _checksums(new)
        with self.unless_unwritable(), self.file.open("ab") as file:
            if torn := file.tell() % self.dtype.itemsize:
                file.write(bytes(self.dtype.itemsize - torn))
            file.write(new.tobytes())

    def keep(self, stored: np.ndarray, rows: np.ndarray) -> None:
        if self.writable:
            # Where a mapped file cannot be replaced, it merely stays larger.
            with contextlib.suppress(UserError), replacing(self.file) as file:
                for block in blocks(len(rows), self.width):
                    file.write(stored[rows[block]].tobytes())

    @contextlib.contextmanager
    def unless_unwritable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.writable = False
            logger.warning(
                "Cannot keep the embeddings in %s: %s.", self.file.parent, error.strerror
            )


def _index(stored: np.ndarray) -> tuple[dict[bytes, int], dict[bytes, int]]:
    """The row of each sound record, by its file's stamp and by its content."""
    by_stamp, by_content = {}, {}
    for block in blocks(len(stored), stored.dtype.itemsize):
        part = np.array(stored[block])
        for row in np.flatnonzero(_checksums(part) == part["checksum"]).tolist():
            keys = part["keys"][row].tobytes()
            by_stamp[keys[:_KEY_BYTES]] = by_content[keys[_KEY_BYTES:]] = block.start + row
    by_stamp.pop(_NO_KEY, None)
    by_content.pop(_NO_KEY, None)
    return by_stamp, by_content


def _checksums(records: np.ndarray) -> list[int]:
    content, size = records.tobytes(), records.dtype.itemsize
    return [zlib.crc32(content[at : at + size - 4]) for at in range(0, len(content), size)]


def _stamp(file: str) -> bytes:
    with contextlib.suppress(OSError, ValueError):
        stat = os.stat(file)  # noqa: PTH116  (pathlib doubles the time for a large folder)
        # A file written more recently could change again and keep its times.
        if time.time_ns() - stat.st_ctime_ns > CLOCK_TICK_NS:
            facts = b" %d %d %d" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            path = os.fsencode(os.path.abspath(file))  # noqa: PTH100
            return hashlib.sha256(path + facts).digest()[:_KEY_BYTES]
    return _NO_KEY


def _content(file: str) -> bytes:
    with contextlib.suppress(OSError, ValueError), Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()[:_KEY_BYTES]
    return _NO_KEY
