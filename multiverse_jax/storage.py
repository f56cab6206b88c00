"""Writing files whole or not at all, one process at a time, and noticing when they change."""

import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from multiverse_jax.errors import UserError, explain_os_errors

if TYPE_CHECKING:
    import numpy as np

logger = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]

DISK_REMEDY = (
    "Free some space, mend the permissions or close any program that has the file open, "
    "then run the same command again."
)
# What network and cloud drives answer.
_LOCKS_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    # A name of its own, since two commands may be writing one path.
    partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")
    with explain_os_errors(f"write {path}", DISK_REMEDY):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore it from a copy.") from error


@contextlib.contextmanager
def file_lock(path: Path, if_held: Callable[[], None]) -> Iterator[None]:
    """Takes the lock. If another process has it, calls `if_held`, and then waits for it."""
    import filelock  # Here, since this module is loaded before a command can take Ctrl-C.

    # A lock that is only a file would outlive a dead machine, and shut the run out for good.
    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if_held()
        lock.acquire()
    except OSError as error:
        if error.errno not in _LOCKS_UNSUPPORTED:
            raise
        logger.warning(
            "A folder has no file locks, so run one process at a time in it: %s.",
            path.parent,
        )
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Creates `folder` if it is new, and refuses it to other processes meanwhile."""

    def refuse() -> None:
        raise UserError(
            f"Another process is {activity} in {folder}. Wait for it, or give another --workdir."
        ) from None

    with contextlib.ExitStack() as stack:
        with explain_os_errors(f"write to {folder}", "Give another --workdir."):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(file_lock(folder / ".lock", refuse))
        yield


def digest_arrays(arrays: Mapping[str, "np.ndarray"], header: str = "") -> str:
    """SHA-256 over `header` and each array's name, dtype, shape and values."""
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}:{array.dtype.str}:{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def is_present(path: Path) -> bool:
    """Raises if the path cannot be looked up, which `Path.exists` hides from Python 3.14 on."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` raises on `~photos`, which is merely a wrong path."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"A path is needed here, and not {type(path).__name__}.")
    # A `Path` has lost one of the two slashes. A single letter before the colon is a drive.
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", os.fspath(path)):
        raise UserError(
            f"{path} is a URL, and only local paths can be used. Mount it, or use a local copy."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111
