"""Writing files whole or not at all, one process at a time, and noticing when they change."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from multiverse_jax.errors import UserError, explain_os_errors

DISK_REMEDY = "Free some space or mend the folder's permissions, then run the same command again."


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with explain_os_errors(f"write {path}", DISK_REMEDY):
        path.parent.mkdir(exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore it from a copy.") from error


@contextlib.contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Creates `folder` if it is new, and refuses it to other processes meanwhile."""
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    with explain_os_errors(f"write to {folder}", "Give another --workdir."):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is {activity} in {folder}. "
                "Wait for it, or give another --workdir."
            ) from None
    try:
        yield
    finally:
        lock.release()


def digest_arrays(arrays: Mapping[str, np.ndarray], header: str = "") -> str:
    """SHA-256 over `header` and each array's name, dtype, shape and values."""
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}:{array.dtype.str}:{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` raises on `~photos`, which is merely a wrong path."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
