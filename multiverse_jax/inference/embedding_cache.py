"""The embeddings of a gallery's files, kept in SQLite so that no picture is decoded twice.

A gallery has one database for each model. It maps a file's stamp (its path, size and times) to the
digest of its content, and that digest to the embedding, so a renamed file is still recognised.
"""

import contextlib
import hashlib
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.data.cache import CLOCK_TICK_NS
from multiverse_jax.evaluation.arrays import blocks
from multiverse_jax.inference.predicting import ImageReader

logger = logging.getLogger(__name__)

_KEY_BYTES = 16
# Makes a block at most 512 files, which any SQLite takes in one query.
_LEAST_WIDTH = 4096
_SECONDS_TO_WAIT = 30
# Without syncing, a kill still loses only one transaction. A power cut may damage the database.
_SETUP = "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, value)"
# Failures that are no sign of damage.
_UNAVAILABLE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


def cached_embeddings(
    reader: ImageReader, files: Sequence[str], database: Path
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places in `files` and the embeddings of some readable ones at a time."""
    store, stamps = _Store(database), [stamp_of(file) for file in files]
    contents: list[bytes] = []
    missing: list[int] = []
    for block in blocks(len(files), max(reader.model.embedding_size, _LEAST_WIDTH)):
        places, known = range(block.start, block.stop), store.get(stamps[block])
        contents += [known.get(stamps[n]) or content_of(files[n]) for n in places]
        store.put({stamps[n]: contents[n] for n in places if stamps[n] not in known})
        stored = store.get(contents[block])
        missing += [n for n in places if contents[n] not in stored]
        if found := [n for n in places if contents[n] in stored]:
            yield (
                np.array(found),
                np.stack([np.frombuffer(stored[contents[n]], "<f4") for n in found]),
            )
    store.prune({*stamps, *contents})
    if not missing:
        return
    for batch in reader.outputs([files[n] for n in missing], len(missing) < len(files)):
        some = [missing[row] for row in batch.rows]
        new = zip(some, batch.embeddings.astype("<f4"), strict=True)
        # A file that changed meanwhile must not lend its embedding to the old content.
        store.put({contents[n]: e.tobytes() for n, e in new if content_of(files[n]) == contents[n]})
        yield np.array(some), batch.embeddings


class _Store:
    """Bytes by key. It only saves time, so whatever goes wrong is a miss and never an error."""

    def __init__(self, file: Path) -> None:
        self.file, self.writable = file, True

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        places = ", ".join("?" * len(keys))
        rows = self._run(f"SELECT key, value FROM entries WHERE key IN ({places})", [keys])
        sound = ((k, v) for k, v in rows if isinstance(k, bytes) and isinstance(v, bytes))
        return {key: value[:-4] for key, value in sound if value == _sealed(key, value[:-4])}

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        """An empty key or value stands for one that is not known, and is left out."""
        rows = [(key, _sealed(key, value)) for key, value in entries.items() if key and value]
        if rows and self.writable:
            self._run("REPLACE INTO entries VALUES (?, ?)", rows)

    def prune(self, needed: set[bytes]) -> None:
        """Drops the other entries, once they are the greater part."""
        rows = self._run("SELECT key FROM entries")
        stale = [row for row in rows if row[0] not in needed]
        if 2 * len(stale) > len(rows) and self.writable:
            self._run("DELETE FROM entries WHERE key = ?", stale)
            self._run("VACUUM")

    def _run(self, statement: str, rows: Iterable[Sequence[Any]] = ((),)) -> list[Any]:
        """Runs it for each row in one transaction. No lock outlasts the call."""
        wait = _SECONDS_TO_WAIT if self.writable else 0
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.file, timeout=wait)) as database, database:
                database.executescript(_SETUP)
                return [found for row in rows for found in database.execute(statement, row)]
        # The last comes of an error message that quotes damaged text.
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            self._recover(error)
            return []

    def _recover(self, error: Exception) -> None:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if not (isinstance(error, OSError) or code in _UNAVAILABLE):
            with contextlib.suppress(OSError):
                self.file.unlink(missing_ok=True)
                logger.warning("The cache entry %s is damaged, and will be made again.", self.file)
                return
        if self.writable:
            logger.warning("Cannot keep the embeddings in %s: %s.", self.file.parent, error)
        self.writable = False


def _sealed(key: bytes, value: bytes) -> bytes:
    """With a checksum, since SQLite does not notice damage inside a value."""
    return value + zlib.crc32(key + value).to_bytes(4)


def stamp_of(file: str) -> bytes:
    with contextlib.suppress(OSError, ValueError):
        stat = os.stat(file)  # noqa: PTH116  (pathlib doubles the time for a large folder)
        # A file written more recently could change again and keep its times.
        if time.time_ns() - stat.st_ctime_ns > CLOCK_TICK_NS:
            facts = b" %d %d %d" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            path = os.fsencode(os.path.abspath(file))  # noqa: PTH100
            return b"s" + hashlib.sha256(path + facts).digest()[:_KEY_BYTES]
    return b""


def content_of(file: str) -> bytes:
    with contextlib.suppress(OSError, ValueError), Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()[:_KEY_BYTES]
    return b""
