"""Which files are pictures, and finding them."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from multiverse_jax.data.images import looks_like_image
from multiverse_jax.errors import UserError, explain_os_errors, listed
from multiverse_jax.storage import user_path

# A file with one of these counts even if it is damaged, so that the damage is reported.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".pgm", ".ppm", ".pbm"),
)
_SYSTEM_NAMES = frozenset(
    {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"@eadir", "#recycle", "lost+found", "__pycache__"}
)

logger = logging.getLogger(__name__)


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """All but hidden and system files, in an order that is the same on every system."""
    with os.scandir(folder) as entries:
        kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(kept, key=lambda entry: entry.name)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_image(entry: os.DirEntry[str]) -> bool:
    return has_image_suffix(entry.name) or (entry.is_file() and looks_like_image(entry.path))


def walk(folder: str | Path, above: tuple[str, ...] = ()) -> tuple[list[str], list[str]]:
    """The images in and below `folder`, and the other files. A link that loops is not followed."""
    images: list[str] = []
    others: list[str] = []
    if (real := os.path.realpath(folder)) in above:
        return images, others
    entries = visible_entries(folder)
    if {"sweep.json", "run.json"} & {entry.name for entry in entries} and (
        Path(folder, "trials").is_dir() or Path(folder, "metrics.jsonl").exists()
    ):
        # A run folder among the photos holds pictures too: its report's figures.
        return images, others
    for entry in entries:
        if entry.is_dir():
            inner_images, inner_others = walk(entry.path, (*above, real))
            images += inner_images
            others += inner_others
        else:
            (images if is_image(entry) else others).append(entry.path)
    return images, others


def expand(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The files named, with each folder replaced by the images in and below it."""
    files: list[str] = []
    others: list[str] = []
    for path in map(user_path, paths):
        with explain_os_errors(f"read {path}", "Check the path and its permissions."):
            found, rest = walk(path) if path.is_dir() else ([str(path)], [])
        files += found
        others += rest if found else [str(path)]
    if not files:
        raise UserError(f"There are no images in {listed(others)}. Check the path.")
    if others:
        logger.warning("Left out, as not images or without any: %s.", listed(others, 2))
    return files
