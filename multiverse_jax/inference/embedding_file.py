"""The `.npz` file of paths and embeddings, written and read in bounded memory."""

import contextlib
import dataclasses
import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from flax import traverse_util

from multiverse_jax import migrations
from multiverse_jax.data.cache import digest_of
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.evaluation.arrays import blocks
from multiverse_jax.inference.embedding_cache import content_of, stamp_of
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.inference.predicting import Outputs
from multiverse_jax.storage import digest_arrays, replacing

# The origin goes in the archive's comment, so that NumPy still finds just the two arrays.
_STAMP = b"multiverse_jax origin "
# For the same reason, the files' marks follow the paths in their member. A mark is the end of a
# file's stamp, which is quick to check, and of the digest of its content, which outlasts a copy.
_HALF_MARK = 8


def origin_of(model: Model, copies: CopyRule) -> dict[str, str]:
    """A digest of each thing that decides a model's embeddings. Its head is not among them.

    They are kept apart so that a file still matches its model when that gains a setting.
    """
    weights, preprocessing, trunk, path = _deciding(model, copies)
    settings = {f"model.{name}": value for name, value in trunk.items()} | preprocessing
    settings |= {"copies": path, "weights": digest_arrays(weights)}
    return {name: digest_of(value) for name, value in settings.items()}


def _deciding(model: Model, copies: CopyRule) -> tuple[dict[str, Any], ...]:
    path = {}
    if model.embeds_as_averaged(copies):
        model = model.averaged()
    else:
        path = {name: int(copy) for name, copy in model.path_of(copies).items() if name != "head"}
    weights = traverse_util.flatten_dict(dict(model.variables), sep="/")
    below = {n: np.asarray(w) for n, w in weights.items() if not n.startswith("params/head/")}
    return below, dataclasses.asdict(model.preprocessing), model.config.model.to_dict(), path


def write_embeddings(
    batches: Iterable[Outputs], path: Path, origin: Mapping[str, str]
) -> tuple[int, int]:
    """As `numpy.savez`, but the embeddings wait on the disk until their number is known."""
    paths: list[str | int] = []
    marks = bytearray()
    with replacing(path) as file, tempfile.TemporaryFile(dir=path.parent) as waiting:
        for batch in batches:
            paths += batch.paths
            marks += b"".join(map(_mark, batch.paths))
            waiting.write(batch.embeddings.astype("<f4").tobytes())
        shape = len(paths), batch.embeddings.shape[1]
        waiting.seek(0)
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _STAMP + json.dumps(origin).encode()
            with archive.open("paths.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(paths))
                member.write(marks)
            with archive.open("embeddings.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(waiting, member)
    return shape


def _mark(path: str | int) -> bytes:
    halves = (b"", b"") if isinstance(path, int) else (stamp_of(path), content_of(path))
    return b"".join(half[-_HALF_MARK:].rjust(_HALF_MARK, b"\0") for half in halves)


def holds_embeddings(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["embeddings.npy", "paths.npy"]
    return False


class EmbeddingFile:
    """`origin` is that of the model that made it, or empty if the file does not say."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as archive:
            stamp = archive.comment
            self.origin = (
                dict(json.loads(stamp[len(_STAMP) :]))
                if stamp.startswith(_STAMP)
                else migrations.stamped_origin(stamp)
            )
            with archive.open("embeddings.npy") as vectors, archive.open("paths.npy") as names:
                (shape, dtype), (named, kind) = _header(vectors), _header(names)
            if len(shape) != 2 or not all(shape) or dtype.kind != "f":
                raise ValueError(f"its embeddings are {dtype} of shape {shape}")
            if named != shape[:1] or kind.kind not in "Uiu":
                raise ValueError("it lacks a path for each embedding")
        self.count, self.width = shape

    def names_another(self, model: Model, copies: CopyRule) -> bool:
        own = origin_of(model, copies) | migrations.embedding_origin(*_deciding(model, copies))
        return any(own.get(name, then) != then for name, then in self.origin.items())

    def parts(self, name: str = "embeddings") -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers and the content of some rows at a time."""
        with self._opened() as archive, archive.open(f"{name}.npy") as member:
            (count, *rest), dtype = _header(member)
            row_bytes = math.prod(rest) * dtype.itemsize
            for block in blocks(count, max(row_bytes, 64)):
                rows = np.arange(block.start, block.stop)
                content = np.frombuffer(member.read(len(rows) * row_bytes), dtype)
                if dtype.kind == "f" and not np.isfinite(content).all():
                    raise ValueError("it holds NaN or infinity")
                yield rows, content.reshape(len(rows), *rest)

    def paths_of(self, wanted: np.ndarray) -> dict[int, str | int]:
        found: dict[int, str | int] = {}
        for rows, paths in self.parts("paths"):
            here = np.isin(rows, wanted)
            found.update(zip(rows[here].tolist(), paths[here].tolist(), strict=True))
        return found

    def stale(self) -> tuple[dict[int, str], dict[int, str]]:
        """By row: the files that have changed since they were embedded, and those that are gone."""
        with self._opened() as archive, archive.open("paths.npy") as member:
            _, dtype = _header(member)
            if dtype.kind != "U":
                return {}, {}
            member.seek(self.count * dtype.itemsize, os.SEEK_CUR)
            marks, written = member.read(), self.path.stat().st_mtime
        changed, gone = {}, {}
        for rows, paths in self.parts("paths"):
            for row, path in zip(rows.tolist(), paths.tolist(), strict=True):
                mark = marks[2 * _HALF_MARK * row : 2 * _HALF_MARK * (row + 1)]
                stamp, content = mark[:_HALF_MARK], mark[_HALF_MARK:]
                # An image in memory has its position for a path, and no content.
                if mark and (not any(content) or stamp == stamp_of(path)[-_HALF_MARK:]):
                    continue
                if not os.path.isfile(path):  # noqa: PTH113  (pathlib is slow)
                    gone[row] = path
                elif (
                    content != content_of(path)[-_HALF_MARK:]
                    if mark
                    else Path(path).stat().st_mtime > written
                ):
                    changed[row] = path
        return changed, gone

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with explain_os_errors(f"read {self.path}", "Check the path."):
            try:
                with zipfile.ZipFile(self.path) as archive:
                    yield archive
            except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
                raise UserError(
                    f"{self.path} is damaged, or is not a file of paths and embeddings ({error}). "
                    "`embed` writes one."
                ) from error


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    )
    shape, by_columns, dtype = read(member)
    if by_columns:
        raise ValueError("it is stored by columns")
    return shape, dtype
