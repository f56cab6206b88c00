"""The cache folder. An entry is built once, under a lock, and appears whole or not at all."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from multiverse_jax.errors import explain_os_errors
from multiverse_jax.storage import file_lock, user_path

CACHE_REMEDY = (
    "Free some space, or choose another folder with --config.data.cache_dir=DIR or "
    "$MULTIVERSE_JAX_CACHE."
)
_MANIFEST = "manifest.json"
# The coarsest clock among common file systems, FAT's.
_CLOCK_TICK_NS = 2_000_000_000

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

    `build` gets an empty folder, and its result must suit JSON.
    """
    if manifest := _intact_manifest(folder):
        return manifest["content"]
    with writing_to(folder.parent), locked(folder):
        if manifest := _intact_manifest(folder):
            return manifest["content"]
        if folder.exists():
            logger.warning("The cache entry %s is damaged, and will be made again.", folder)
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
        lambda: logger.warning("Waiting for another process to finish %s.", folder),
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
    settled = time.time_ns() - newest > _CLOCK_TICK_NS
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
    sizes = {}
    for file in folder.iterdir():
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
        sizes[file.name] = file.stat().st_size
    text = json.dumps({"sizes": sizes, "content": content})
    (folder / _MANIFEST).write_text(text)
    return text


def _intact_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        sizes = manifest["sizes"]
        intact = all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, KeyError):
        return None
    return manifest if intact else None
