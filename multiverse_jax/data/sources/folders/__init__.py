"""A folder for each class, with or without folders for the splits. Failing that, its tables."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from multiverse_jax.data.image_files import NOT_IMAGES, UNREADABLE, LeftOut, walk
from multiverse_jax.data.sources.folders.classes import (
    ClassFolders,
    class_folders,
    warn_of_other_depths,
    why_not_classes,
    without_masks,
)
from multiverse_jax.data.sources.folders.rivals import refuse_rival_tables
from multiverse_jax.data.sources.folders.tree import Folder, split_folders, unwrapped
from multiverse_jax.data.sources.named_files import (
    class_name,
    files_source,
    missing_label_doubts,
    refuse_merged_folders,
)
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, Source
from multiverse_jax.data.sources.tables import tables_source
from multiverse_jax.data.sources.tables.cells import NoLabelsError
from multiverse_jax.errors import UserError, listed, printable

_TABLE_SUFFIXES = (".csv", ".tsv", "metadata.jsonl")
_REMEDY = "Put the images in a folder for each class, or give a table of their labels."

logger = logging.getLogger(__name__)


def folder_source(given: Path, hints: Hints, root: Path) -> Source:
    left_out = LeftOut()
    whole = Folder(str(given), walk(given, left_out))
    if left_out[UNREADABLE]:
        raise UserError(f"Cannot read {listed(left_out[UNREADABLE])}. Check the permissions.")
    others = left_out[NOT_IMAGES]
    tables = [file for file in others if file.lower().endswith(_TABLE_SUFFIXES)]
    left_out[NOT_IMAGES] = [file for file in others if not file.lower().endswith(_TABLE_SUFFIXES)]

    def from_tables(hints: Hints) -> Source:
        source = tables_source(given, list(map(Path, tables)), hints, root)
        left_out["no table lists them"] = _unused(whole, source)
        left_out.warn()
        return source

    if hints.for_tables:
        # Other data than the training set may have class folders instead.
        with contextlib.suppress(*([] if hints.binding else [NoLabelsError])):
            return from_tables(dataclasses.replace(hints, binding=True))

    top = unwrapped(whole, hints.class_depth)
    splits = split_folders(top, hints.class_depth)
    classes, reading = class_folders(top, splits, hints)
    doubt = "" if hints.class_depth else why_not_classes(top, splits, classes)
    why_no_table = ""
    if tables and (doubt or all(len(own) < 2 for own in classes.values())):
        try:
            return from_tables(hints)
        except NoLabelsError as error:
            if not doubt:
                raise
            why_no_table = f"\n{error}"
    if doubt:
        raise UserError(
            f"{printable(doubt)}. {_REMEDY} "
            f"If these folders are the classes, add --config.data.class_depth=1.{why_no_table}"
        )
    if not classes:
        has = f" It has {listed(others, 2)}." if others else ""
        raise UserError(
            f"{given} has no class folders with images in a supported format.{has} {_REMEDY}"
        )

    refuse_merged_folders(classes, given)
    classes, masks = (classes, []) if hints.class_depth == 1 else without_masks(classes)
    files = _files(classes)
    if hints.binding and not hints.for_folders and "train" in files:
        refuse_rival_tables(files["train"], tables, given)
    logger.info("Reading %s: %s.", printable(str(given)), printable(reading))
    warn_of_other_depths(classes, hints)
    source = files_source(files, given, root)
    for finding in missing_label_doubts(source.listing.class_names, given):
        logger.warning("%s.", finding)
    left_out["the masks of the images beside them"] = masks
    unused = [path for path in _unused(whole, source) if path not in masks]
    left_out[f"in no class folder{' of a split' if splits else ''}"] = unused
    left_out["without images"] = _empty_folders([top, *splits.values()], left_out)
    left_out["the folders give the classes (to use a table, give it as the path)"] = tables
    left_out.warn()
    return source


def has_split_folders(folder: Path) -> bool:
    return any(inner.name.lower() in SPLIT_SPELLINGS for inner in folder.glob("*/"))


def _files(classes: ClassFolders) -> Mapping[str, Mapping[str, list[str]]]:
    files: dict[str, dict[str, list[str]]] = {split: {} for split in classes}
    for split, own in classes.items():
        for name, folders in own.items():
            images = (image for folder in folders for image in folder.images)
            files[split].setdefault(class_name(name), []).extend(images)
    return files


def _unused(whole: Folder, source: Source) -> list[str]:
    """The images that are not in `source`. A folder stands for all of its own."""
    parts = source.listing.parts.values()
    used = {os.path.normpath(str(image)) for part in parts for image in part.images}
    unused = {image for image in whole.images if os.path.normpath(image) not in used}

    def within(folder: Folder) -> list[str]:
        if unused.isdisjoint(folder.images):
            return []
        if unused.issuperset(folder.images):
            return [folder.path]
        loose = [image for image in folder.images if image in unused and not folder.depth_of(image)]
        return [path for inner in folder.folders.values() for path in within(inner)] + loose

    return within(whole)


def _empty_folders(holders: Iterable[Folder], left_out: LeftOut) -> list[str]:
    """Those that stand where a class or a split could, unless they are left out already."""
    named = {path for paths in left_out.values() for path in paths}
    return [
        str(inner)
        for holder in holders
        for inner in sorted(Path(holder.path).glob("[!._@$#]*/"))
        if inner.name not in holder.folders and str(inner) not in named
    ]
