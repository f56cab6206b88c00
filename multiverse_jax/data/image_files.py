"""Which files are pictures, and finding them."""

import collections
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from multiverse_jax.data.archives import unpacked
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.images import looks_like_image
from multiverse_jax.errors import UserError, explain_os_errors, listed
from multiverse_jax.storage import user_path

NOT_IMAGES = "not images in a supported format"
UNREADABLE = "folders that may not be read"
# A file with one of these counts even if it is damaged, so that the damage is reported.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".pgm", ".ppm", ".pbm"),
)
_SYSTEM_NAMES = frozenset(
    {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"@eadir", "#recycle", "lost+found", "__pycache__", ".git"}
)

logger = logging.getLogger(__name__)


class LeftOut(collections.defaultdict[str, list[str]]):
    """Paths that are not used, by a reason that goes on after "Left out, as"."""

    def __init__(self) -> None:
        super().__init__(list)

    def warn(self) -> None:
        for reason, paths in self.items():
            if paths:
                logger.warning("Left out, as %s: %s.", reason, listed(paths, 3))


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def walk(folder: str | Path, left_out: LeftOut, above: tuple[Path, ...] = ()) -> list[str]:
    """The images in and below `folder`, in an order that is the same on every system."""
    real = Path(folder).resolve()
    if any(passed.is_relative_to(real) for passed in above):
        left_out["links to a folder above them"].append(str(folder))
        return []
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
    except PermissionError:
        if not above:
            raise
        left_out[UNREADABLE].append(str(folder))
        return []
    names = {entry.name for entry in entries}
    if names & {"sweep.json", "run.json"} and names & {"trials", "metrics.jsonl"}:
        # These hold pictures too: their reports' figures.
        left_out["run folders"].append(str(folder))
        return []
    images: list[str] = []
    for entry in entries:
        if entry.name.lower() in _SYSTEM_NAMES or entry.name.startswith("._"):
            continue
        # A folder such as ".5 mm" is named by a number, and is not meant to be hidden.
        if entry.name[0] == "." and not (re.match(r"\.\d", entry.name) and entry.is_dir()):
            if entry.is_dir() or has_image_suffix(entry.name):
                left_out["hidden"].append(entry.path)
        elif entry.is_dir():
            images += walk(entry.path, left_out, (*above, real))
        elif has_image_suffix(entry.name) or (entry.is_file() and looks_like_image(entry.path)):
            images.append(entry.path)
        else:
            left_out[NOT_IMAGES].append(entry.path)
    return images


def expand(paths: Sequence[str | os.PathLike[str]], cache_dir: str = "") -> list[str]:
    """The files named, with each folder or archive replaced by the images in and below it."""
    files: list[str] = []
    left_out, root = LeftOut(), cache_root(cache_dir)
    for path in map(user_path, paths):
        with explain_os_errors(f"read {path}", "Check the path and its permissions."):
            folder = unpacked(path, root)
            found = walk(folder, left_out) if folder.is_dir() else [str(path)]
        files += found
        if not found:
            left_out["without images"].append(str(path))
    if not files:
        empty = listed(left_out["without images"])
        raise UserError(f"There are no images in {empty}. Check the path.")
    left_out.warn()
    return files
