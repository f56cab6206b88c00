import contextlib
import functools
import shutil
import sqlite3
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from multiverse_jax.inference import embedding_cache
from multiverse_jax.inference.predicting import Outputs

WIDTH = 16


class Reader:
    """Takes a file's bytes for its embedding, and counts the files that it reads."""

    model, count = types.SimpleNamespace(embedding_size=WIDTH), 0

    def outputs(self, files, may_all_fail):
        for rows in np.array_split(np.arange(len(files)), min(len(files), 4)):
            self.count += len(rows)
            yield Outputs([], np.stack([np.fromfile(files[n], "f4") for n in rows]), None, rows)


@pytest.fixture
def gallery(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding_cache, "CLOCK_TICK_NS", -(10**9))
    monkeypatch.setattr(embedding_cache, "_LEAST_WIDTH", 2**16)
    expected = np.random.default_rng(0).normal(size=(80, WIDTH)).astype("f4")
    files = [str(tmp_path / f"{n}.bin") for n in range(len(expected))]
    for file, row in zip(files, expected, strict=True):
        row.tofile(file)
    database = tmp_path / "cache" / "gallery.sqlite"

    def search(count=None):
        """Checks every embedding, and returns how many were computed."""
        reader = Reader()
        parts = embedding_cache.cached_embeddings(reader, files[:count], database)
        rows, found = map(np.concatenate, zip(*parts, strict=True))
        np.testing.assert_array_equal(found[np.argsort(rows)], expected[:count])
        return reader.count

    return search, database


def test_damage_anywhere_changes_no_embedding_and_is_mended(gallery):
    search, database = gallery
    assert (search(), search()) == (80, 0)
    sound, random, computed = database.read_bytes(), np.random.default_rng(0), []
    for place in [*range(20, 120, 8), *random.integers(3900, len(sound), 30)]:
        damaged = bytearray(sound)
        damaged[place : place + 8] = random.bytes(8)
        database.write_bytes(damaged)
        computed.append(search())
    assert {0, 1, 80} <= set(computed)
    database.write_bytes(b"not a database" * 99)
    assert (search(), search()) == (80, 0)


def test_searches_at_once_share_a_new_cache(gallery, caplog):
    search, _ = gallery
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(search, [None] * 8))
    assert (search(), caplog.text) == (0, "")


def test_a_write_that_was_cut_short_is_undone(gallery, tmp_path, caplog):
    search, database = gallery
    search()
    with contextlib.closing(sqlite3.connect(database)) as writer:
        writer.execute("PRAGMA cache_size = 1")
        writer.execute("UPDATE entries SET value = zeroblob(2000)")
        # What a kill would leave: half of the changes, and the journal.
        killed = shutil.copytree(database.parent, tmp_path / "killed")
    assert Path(killed, database.name).read_bytes() != database.read_bytes()
    shutil.copytree(killed, database.parent, dirs_exist_ok=True)
    assert (search(), caplog.text) == (0, "")


def test_a_read_only_cache_is_still_read(gallery, monkeypatch, caplog):
    search, database = gallery
    search(50)
    # Permissions would not bind a test that runs as root.
    connect = functools.partial(sqlite3.connect, f"{database.as_uri()}?mode=ro", uri=True)
    monkeypatch.setattr(sqlite3, "connect", lambda file, timeout: connect(timeout=timeout))
    assert (search(), search()) == (30, 30)
    assert caplog.text.count("Cannot keep the embeddings") == 2


def test_a_cache_that_stays_locked_is_done_without_and_kept(gallery, monkeypatch):
    search, database = gallery
    search()
    monkeypatch.setattr(embedding_cache, "_SECONDS_TO_WAIT", 0)
    with contextlib.closing(sqlite3.connect(database)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert search() == 80
    assert search() == 0


def test_entries_are_dropped_once_most_are_not_needed(gallery):
    search, database = gallery
    assert (search(), search(50), search()) == (80, 0, 0)
    size = database.stat().st_size
    assert search(10) == 0
    assert database.stat().st_size < size
    assert search() == 70
