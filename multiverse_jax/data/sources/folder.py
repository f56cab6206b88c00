"""A folder for each class, with or without train, validation and test folders above them."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from multiverse_jax.data.cache import digest_of, fingerprint
from multiverse_jax.data.images import IMAGE_SUFFIXES
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, EncodedImages, Origin, Part, Source
from multiverse_jax.errors import UserError

_HIDDEN = (".", "__MACOSX")
_SUFFIXES = tuple(IMAGE_SUFFIXES)

logger = logging.getLogger(__name__)


def folder_origin(folder: Path, root: Path) -> Origin:
    source = _read(_unwrap(folder))
    files = [file for part in source.parts.values() for file in part.files]
    # Pairs files pick images by name, so the names are content too.
    listing = {
        split: [part.labels.tolist(), [file.rpartition(os.sep)[2] for file in part.files]]
        for split, part in source.parts.items()
    }
    content = digest_of(fingerprint(files, root), listing, source.class_names)
    return Origin("folder", str(folder), content, lambda: source)


def split_folders(folder: Path) -> dict[str, Path]:
    """The train, validation and test folders in `folder`, by split."""
    splits: dict[str, Path] = {}
    for child in _subfolders(folder):
        split = SPLIT_SPELLINGS.get(child.name.lower())
        # Without class folders inside, it is a class that happens to be called "train".
        if split and _subfolders(child):
            if split in splits:
                raise UserError(f"{splits[split]} and {child} name the same split. Keep one.")
            splits[split] = child
    return splits


def list_images(folder: str | Path) -> list[str]:
    """The image files in and below `folder`, in an order that is the same on every system."""
    files = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith(_HIDDEN):
                continue
            if entry.is_dir():
                files += list_images(entry.path)
            elif entry.name.lower().endswith(_SUFFIXES):
                files.append(entry.path)
    return files


def _read(folder: Path) -> Source:
    splits = split_folders(folder)
    if splits:
        _note_left_out(child for child in _subfolders(folder) if child not in splits.values())
    found = {}
    for split, split_folder in (splits or {"train": folder}).items():
        classes = {child.name: list_images(child) for child in _subfolders(split_folder)}
        found[split] = {name: files for name, files in classes.items() if files}
        if not found[split]:
            raise UserError(
                f"{split_folder} has no class folders with images. "
                f"Arrange them as {split_folder / 'CLASS' / 'IMAGE.jpg'}."
            )
        _note_left_out(split_folder / name for name, files in classes.items() if not files)
        _note_left_out(file for file in split_folder.iterdir() if _is_image(file))

    class_names = sorted({name for classes in found.values() for name in classes})
    if all(name.isdecimal() for name in class_names):
        class_names.sort(key=int)
    parts = {}
    for split, classes in found.items():
        groups = [classes.get(name, []) for name in class_names]
        files = [file for group in groups for file in group]
        labels = np.repeat(np.arange(len(groups), dtype=np.int32), [len(g) for g in groups])
        parts[split] = Part(EncodedImages(len(files), files.__getitem__), labels, files)
    return Source(parts, tuple(class_names))


def _unwrap(folder: Path) -> Path:
    """Steps into the lone folder that unpacking an archive leaves, such as lfw/lfw."""
    children = _subfolders(folder)
    if len(children) == 1 and not split_folders(folder) and _subfolders(children[0]):
        return _unwrap(children[0])
    return folder


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [e.name for e in entries if e.is_dir() and not e.name.startswith(_HIDDEN)]
    return [folder / name for name in sorted(names)]


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and not path.name.startswith(_HIDDEN)


def _note_left_out(paths: Iterable[Path]) -> None:
    if left_out := sorted(paths):
        more = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        logger.warning("Left out, as not a class folder with images: %s%s.", left_out[0], more)
