"""The cache folder. An entry is built once, under a lock, and appears whole or not at all."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from multiverse_jax.errors import explain_os_errors
from multiverse_jax.storage import file_lock, user_path

CACHE_REMEDY = (
    "Free some space, or choose another folder with --config.data.cache_dir=DIR or "
    "$MULTIVERSE_JAX_CACHE."
)
_MANIFEST = "manifest.json"
_LAST_CHECK = "checked"
_ALWAYS_CHECKED_BYTES = 64 << 20
_SECONDS_BETWEEN_CHECKS = 7 * 24 * 3600
# The coarsest clock among common file systems, FAT's.
CLOCK_TICK_NS = 2_000_000_000

logger = logging.getLogger(__name__)


def cache_root(cache_dir: str = "") -> Path:
    """`cache_dir`, else $MULTIVERSE_JAX_CACHE, else the user's cache folder."""
    chosen = cache_dir or os.environ.get("MULTIVERSE_JAX_CACHE")
    return user_path(chosen or platformdirs.user_cache_dir("multiverse_jax")).absolute()


def digest_of(*values: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def writing_to(folder: Path) -> contextlib.AbstractContextManager[None]:
    return explain_os_errors(f"write to the data cache in {folder}", CACHE_REMEDY)


def cached_folder(folder: Path, build: Callable[[Path], Any]) -> Any:
    """Makes sure that `folder` holds what `build` writes, and returns what `build` returned.

    `build` gets an empty folder, and its result must suit JSON. A folder that it makes there is
    checked as one file would be.
    """
    if manifest := _intact_manifest(folder):
        return manifest["content"]
    with writing_to(folder.parent), locked(folder):
        if manifest := _intact_manifest(folder):
            return manifest["content"]
        if folder.exists():
            logger.warning(
                "An entry of the cache fails its checks, and will be made again: %s.", folder
            )
            shutil.rmtree(folder)
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            content = build(partial)
            text = _seal(partial, content)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return json.loads(text)["content"]


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(
        folder.with_name(f"{folder.name}.lock"),
        lambda: logger.warning(
            "Waiting for another process to finish an entry of the cache: %s.", folder
        ),
    ):
        yield


def fingerprint(files: Sequence[str], root: Path) -> str:
    """A hash of the files' content, remembered for as long as their sizes and times stand."""
    signature, newest = hashlib.sha256(), 0
    for file in files:
        signature.update(os.fsencode(file))
        # A file that is missing or unreadable counts as empty, and its reader reports it.
        with contextlib.suppress(OSError, ValueError):
            stat = os.stat(file)  # noqa: PTH116  (pathlib doubles the time for a large folder)
            newest = max(newest, stat.st_ctime_ns)
            signature.update(b"%d %d %d" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    note = root / "fingerprints" / signature.hexdigest()
    with contextlib.suppress(OSError, ValueError):
        return json.loads(note.read_bytes())
    # A file written this recently could change again and keep its time.
    settled = time.time_ns() - newest > CLOCK_TICK_NS
    content = hashlib.sha256()
    for file in files:
        size = 0
        with contextlib.suppress(OSError, ValueError), Path(file).open("rb") as stream:
            while block := stream.read(1 << 20):
                content.update(block)
            size = stream.tell()
        content.update(b"%d" % size)
    if settled:
        # The note only saves time, so a read-only cache does without it.
        with contextlib.suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(json.dumps(content.hexdigest()))
    return content.hexdigest()


def _seal(folder: Path, content: Any) -> str:
    """Writes the manifest once the files are on the disk, so that a power cut loses both."""
    files = list(folder.iterdir())
    # A folder's many files would take too long. What a power cut does to them fails the checks.
    for file in filter(Path.is_file, files):
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
    _check_arrays(files)
    manifest = {
        "sizes": {file.name: _size(file) for file in files},
        "checksums": {file.name: _checksum(file) for file in files},
        "content": content,
    }
    text = json.dumps(manifest | {"digest": digest_of(manifest)})
    (folder / _MANIFEST).write_text(text)
    (folder / _LAST_CHECK).write_text(_stamp(files))
    return text


def _intact_manifest(folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        manifest = dict(json.loads((folder / _MANIFEST).read_bytes()))
        if manifest.pop("digest") == digest_of(manifest) and _checksums_hold(folder, manifest):
            _check_arrays([folder / name for name in manifest["sizes"]])
            return manifest
    return None


def _check_arrays(files: Sequence[Path]) -> None:
    """`np.save` reports no error if the disk fills up during its last few kilobytes."""
    for file in files:
        if file.suffix == ".npy":
            try:
                np.load(file, mmap_mode="r")
            except (ValueError, EOFError) as error:
                raise OSError(f"{file.name} was cut short") from error


def _checksums_hold(folder: Path, manifest: dict[str, Any]) -> bool:
    """Small files are read every time, and large ones if they were touched or are due."""
    stamp = _stamp([folder / name for name in manifest["sizes"]])
    note = folder / _LAST_CHECK
    due = not note.exists() or note.read_bytes() != stamp.encode()
    for name, size in manifest["sizes"].items():
        read = due or size <= _ALWAYS_CHECKED_BYTES
        if _size(folder / name) != size:
            return False
        if read and _checksum(folder / name) != manifest["checksums"][name]:
            return False
    if due:
        # The note only saves time, so a read-only cache does without it.
        with contextlib.suppress(OSError):
            note.write_text(stamp)
    return True


def _stamp(files: Sequence[Path]) -> str:
    """Changes when a file is written to, and also with time, for damage that leaves no trace."""
    stats = (inner.stat() for file in files for inner in _files_of(file))
    times = [(stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    return digest_of(times, time.time() // _SECONDS_BETWEEN_CHECKS)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in _files_of(path))


def _checksum(path: Path) -> int:
    checksum = 0
    for file in _files_of(path):
        checksum = zlib.crc32(os.fsencode(file)[len(os.fsencode(path)) :], checksum)
        with file.open("rb") as stream:
            while block := stream.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        Path(above, name) for above, _, names in sorted(os.walk(path)) for name in sorted(names)
    ]
