"""A folder for each class, with or without folders for the splits. Failing that, its tables."""

import collections
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from multiverse_jax.data.image_files import NOT_IMAGES, UNREADABLE, LeftOut, walk
from multiverse_jax.data.sources.named_files import class_name, files_source, refuse_merged_folders
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, Source
from multiverse_jax.data.sources.table import tables_source
from multiverse_jax.data.sources.tree import (
    Folder,
    look_like_splits,
    names_a_kind_of_file,
    split_folders,
    splits_inside_classes,
    unwrapped,
)
from multiverse_jax.errors import UserError, listed, printable

_TABLE_SUFFIXES = (".csv", ".tsv", "metadata.jsonl")

logger = logging.getLogger(__name__)

# Split, then the name of a class as it is stored, to that class's folders.
ClassFolders = Mapping[str, Mapping[str, list[Folder]]]


def folder_source(given: Path, hints: Hints, root: Path) -> Source:
    left_out = LeftOut()
    whole = Folder(str(given), walk(given, left_out))
    if left_out[UNREADABLE]:
        raise UserError(f"Cannot read {listed(left_out[UNREADABLE])}. Check the permissions.")
    tables = [file for file in left_out[NOT_IMAGES] if file.lower().endswith(_TABLE_SUFFIXES)]
    if hints.binding and hints.for_tables:
        if not tables:
            raise UserError(
                f"The config names columns or an image_folder, but {given} has no table."
            )
        return tables_source(given, list(map(Path, tables)), hints, root)

    top = unwrapped(whole, hints.class_depth)
    splits = split_folders(top, hints.class_depth)
    classes, reading = _class_folders(top, splits, hints)
    doubt = "" if hints.class_depth else _why_not_classes(top, splits, classes)
    if tables and (doubt or all(len(own) < 2 for own in classes.values())):
        return tables_source(given, list(map(Path, tables)), hints, root)
    if doubt:
        raise UserError(
            f"{doubt}. Put the images in a folder for each class, or give a table of their labels. "
            "If those folders are the classes, add --config.data.class_depth=1."
        )
    if not classes:
        example = Path(splits.get("train", top).path, "CLASS", "IMAGE.jpg")
        others = f" It has {listed(left_out[NOT_IMAGES], 2)}." if left_out[NOT_IMAGES] else ""
        raise UserError(
            f"{top.path} has no class folders with images in a supported format.{others} "
            f"Arrange them as {example}, or give a table of their labels."
        )
    refuse_merged_folders(classes, given)
    files: dict[str, dict[str, list[str]]] = {split: {} for split in classes}
    for split, own in classes.items():
        for name, folders in own.items():
            images = (image for folder in folders for image in folder.images)
            files[split].setdefault(class_name(name), []).extend(images)

    logger.info("Reading %s: %s.", given, printable(reading))
    _warn_of_other_depths(classes, hints)
    used = {image for own in files.values() for images in own.values() for image in images}
    left_out["in no class folder of a split" if splits else "in no class folder"] = _unused(
        whole, used
    )
    left_out["without images"] = _empty_folders(top, splits, left_out)
    left_out[NOT_IMAGES] = [
        file for file in left_out[NOT_IMAGES] if not file.lower().endswith(_TABLE_SUFFIXES)
    ]
    left_out["the folders give the classes (to use a table, give it as the path)"] = tables
    left_out.warn()
    return files_source(files, given, root)


def has_split_folders(folder: Path) -> bool:
    return any(inner.name.lower() in SPLIT_SPELLINGS for inner in folder.glob("*/"))


def _class_folders(
    top: Folder, splits: Mapping[str, Folder], hints: Hints
) -> tuple[ClassFolders, str]:
    """The classes' folders, and that reading in words."""
    if not splits and not hints.class_depth and (inside := splits_inside_classes(top)):
        classes = {split: {name: [f] for name, f in own.items()} for split, own in inside.items()}
        return classes, f"the folders in {top.path} are the classes, and each holds its splits"
    holders, depth = splits or {"train": top}, hints.class_depth or 1
    if shallow := [i for f in holders.values() for i in f.images if 0 < f.depth_of(i) < depth]:
        if hints.binding:
            raise UserError(
                f"data.class_depth is {depth}, but {printable(shallow[0])} is not that deep. "
                "Count the folders below the splits, down to those of the classes."
            )
        depth = 1
    classes = {}
    for split, holder in holders.items():
        for names, folder in holder.at_depth(depth).items():
            name = "/".join(names) if hints.full_class_names else names[-1]
            classes.setdefault(split, {}).setdefault(name, []).append(folder)
    where = "in" if depth == 1 else f"{depth} levels down in"
    if not splits:
        return classes, f"the folders {where} {top.path} are the classes, and there are no splits"
    roles = [
        f"{os.path.relpath(splits[split].path, top.path)} is the {split} split" for split in classes
    ]
    return classes, f"{', '.join(roles)}, and the folders {where} each are the classes"


def _why_not_classes(top: Folder, splits: Mapping[str, Folder], classes: ClassFolders) -> str:
    if not splits and look_like_splits(top):
        return (
            f"The folders {listed(list(top.folders))} in {top.path} look like splits, not classes"
        )
    for own in classes.values():
        for name, folders in own.items():
            if names_a_kind_of_file(name):
                return f"{printable(folders[0].path)} is named for its files, and not for a class"
    return ""


def _warn_of_other_depths(classes: ClassFolders, hints: Hints) -> None:
    own = classes.get("train") or next(iter(classes.values()))
    folders = [folder for group in own.values() for folder in group]
    if joined := next((group for group in own.values() if len(group) > 1), None):
        logger.warning(
            "Folders of one name count as one class, such as %s. "
            "--config.data.full_class_names=True keeps them apart.",
            listed([folder.path for folder in joined], 2),
        )
    depths = collections.Counter(f.depth_of(image) for f in folders for image in f.images)
    ((usual, _),) = depths.most_common(1)
    innermost = [names[-1] for f in folders for names in f.at_depth(usual) if names]
    if not hints.class_depth and len(innermost) > len(folders):
        logger.warning(
            "The classes are %s, and the folders inside them are pooled. --config.data.class_depth"
            "=%d makes the innermost folders the classes (%s); at 1, this note is not shown.",
            listed(list(own), 3),
            usual + 1,
            listed(list(dict.fromkeys(innermost)), 3),
        )


def _unused(folder: Folder, used: set[str]) -> list[str]:
    """The images that are not in `used`, with a folder standing for all of its own."""
    if used.isdisjoint(folder.images):
        return [folder.path]
    if used.issuperset(folder.images):
        return []
    loose = [image for image in folder.images if image not in used and not folder.depth_of(image)]
    return [path for inner in folder.folders.values() for path in _unused(inner, used)] + loose


def _empty_folders(top: Folder, splits: Mapping[str, Folder], left_out: LeftOut) -> list[str]:
    """Those that stand where a class or a split could, unless they are left out already."""
    named = {path for paths in left_out.values() for path in paths}
    return [
        str(inner)
        for holder in dict.fromkeys([top, *splits.values()])
        for inner in sorted(Path(holder.path).glob("[!._@$#]*/"))
        if inner.name not in holder.folders and str(inner) not in named
    ]
