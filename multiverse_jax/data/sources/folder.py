"""A folder for each class, with or without train, validation and test folders above them."""

import logging
from pathlib import Path

from multiverse_jax.data.image_files import is_image, visible_entries, walk
from multiverse_jax.data.sources.named_files import class_name, files_origin
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Origin
from multiverse_jax.errors import UserError, listed

logger = logging.getLogger(__name__)


def folder_origin(given: Path, root: Path) -> Origin:
    folder = _unwrap(given)
    splits = split_folders(folder)
    outside = [str(child) for child in _subfolders(folder) if child not in splits.values()]
    left_out: dict[str, list[str]] = {"outside the splits": outside if splits else []}
    listing = {}
    for split, split_folder in (splits or {"train": folder}).items():
        if classes := _read_classes(split_folder, left_out):
            listing[split] = classes
    names = [name.lower() for name in listing.get("train", ())]
    if len(names) <= 3 and all(any(part in name for name in names) for part in ("train", "test")):
        raise UserError(
            f"The folders {listed(names)} in {folder} look like splits, not classes. Name them "
            "train, validation and test, with a folder for each class inside."
        )
    tables = [e.path for e in visible_entries(given) if e.name.lower().endswith((".csv", ".tsv"))]
    if tables and all(len(classes) < 2 for classes in listing.values()):
        raise UserError(
            f"{given} has no folder for each class. If {tables[0]} holds the labels, give that."
        )
    if not listing:
        example = splits.get("train", folder) / "CLASS" / "IMAGE.jpg"
        raise UserError(f"{folder} has no class folders with images. Arrange them as {example}.")
    for reason, paths in left_out.items():
        if paths:
            logger.warning("Left out, as %s: %s.", reason, listed(paths, 2))
    return files_origin(listing, given, root)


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
    # So it is, with folders inside, if its neighbours hold images and it is the only such one.
    neighbours = [child for child in _subfolders(folder) if child not in splits.values()]
    classes = [
        child.name
        for child in neighbours
        if child.name.lower() not in SPLIT_SPELLINGS and _has_loose_images(child)
    ]
    if len(splits) == 1 and classes:
        (only,) = splits.values()
        if _has_loose_images(only) or len(_subfolders(only)) < 2:
            return {}
        if len(classes) > 1:
            raise UserError(
                f"{only} could be a split, or a class beside {listed(classes, 2)}. "
                "If it is a class, rename it. If it is a split, move the others away."
            )
    return splits


def _read_classes(folder: Path, left_out: dict[str, list[str]]) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    for entry in visible_entries(folder):
        if not entry.is_dir():
            if is_image(entry):
                left_out.setdefault("in no class folder", []).append(entry.path)
            continue
        images, others = walk(entry.path)
        left_out.setdefault("not images", []).extend(others)
        if images:
            classes.setdefault(class_name(entry.name), []).extend(images)
        else:
            left_out.setdefault("without images", []).append(entry.path)
    return classes


def _unwrap(folder: Path) -> Path:
    """Steps into the lone folder that unpacking an archive leaves, such as lfw/lfw."""
    children = _subfolders(folder)
    if len(children) != 1 or split_folders(folder) or _has_loose_images(children[0]):
        return folder
    return _unwrap(children[0]) if _subfolders(children[0]) else folder


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]


def _has_loose_images(folder: Path) -> bool:
    return any(not entry.is_dir() and is_image(entry) for entry in visible_entries(folder))
