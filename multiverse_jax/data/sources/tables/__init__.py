"""Tables of paths and labels: one that is given, or those in a folder.

`cells` parses a table, `columns` says what its columns mean, and `files` finds its images.
"""

import collections
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.named_files import Entry, doubts_about, files_source
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, Source, split_in
from multiverse_jax.data.sources.tables.cells import (
    HEADINGS,
    Column,
    NoLabelsError,
    Table,
    names_of,
    read_table,
)
from multiverse_jax.data.sources.tables.columns import labels_in, roles_of, splits_in
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.errors import UserError, listed, printable
from multiverse_jax.storage import user_path

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one table was understood.

    Attributes:
        roles: The columns of the path, the label and the split.
        split: The split that the table is named for, if any.
        starts: The folders in which its paths start.
    """

    table: Table
    roles: dict[str, list[Column]]
    split: str | None
    entries: list[Entry]
    starts: list[str]

    @property
    def label_heading(self) -> str:
        """Empty for one-hot labels, and for a table without a header."""
        first, *others = self.roles["label"]
        return "" if others else first.heading

    def tell(self) -> None:
        """Logs the reading and what it leaves out, as a warning where that may be splits."""
        table, has_splits = self.table, bool(self.roles["split"])
        found = [f"the {role}s are in {names_of(own)}" for role, own in self.roles.items() if own]
        found += [f"it gives the {self.split} split"] if self.split and not has_splits else []
        reading = f"{', '.join(found)}, and the images are in {listed(self.starts, 2)}"
        logger.info("Reading %s: %s.", printable(str(table.path)), reading)
        used = {column for own in self.roles.values() for column in own}
        if unused := [c for c in table.columns if c not in used and any(c.cells)]:
            lost = not has_splits and any(column.key in HEADINGS["split"] for column in unused)
            (logger.warning if lost else logger.info)("Columns left out: %s.", names_of(unused))
        if table.rows_above:
            logger.info("Rows left out, as they stand above the table: %d.", table.rows_above)
        paths = [set(Path(folder.lower()).parts) for folder in _folders_of(self.entries)]
        pooled = sorted(SPLIT_SPELLINGS.keys() & set.union(*paths) - set.intersection(*paths))
        if len(pooled) > 1 and not has_splits:
            logger.warning(
                "The images in the folders %s are pooled. "
                'To keep those splits, add a column "split" to the table.',
                listed(pooled),
            )


def table_source(table: Path, hints: Hints, root: Path) -> Source:
    _refuse_folder_hints(table, hints)
    reading = understand(table, table.parent, None, hints)
    reading.tell()
    named = {entry.file for entry in reading.entries}
    beside = (str(f) for folder in _folders_of(reading.entries) for f in Path(folder).glob("[!.]*"))
    if others := sorted(file for file in beside if has_image_suffix(file) and file not in named):
        logger.info("Left out, as the table does not list them: %s.", listed(others, 2))
    return _source(reading.entries, table, root)


def tables_source(folder: Path, tables: Sequence[Path], hints: Hints, root: Path) -> Source:
    """Each table gives the split in its name or its folder's name, and else the training split."""
    _refuse_folder_hints(folder, hints)
    splits = {table: _split_of(table.relative_to(folder)) for table in tables}
    readings: dict[str, Reading] = {}
    reasons: list[str] = []
    for table in sorted(tables, key=lambda table: (splits[table] != "train", bool(splits[table]))):
        try:
            if "submission" in table.name.lower():
                raise NoLabelsError(f"{table} has only placeholders for labels.")
            if not splits[table] and "train" in readings and readings["train"].split:
                raise NoLabelsError(f"{table} is named for no split, unlike others.")
            reading = understand(table, folder, splits[table], hints)
        except NoLabelsError as error:
            reasons.append(str(error))
            continue
        reading.tell()
        if (first := readings.setdefault(reading.split or "train", reading).table.path) != table:
            raise UserError(f"Both {first} and {table} label the images. Give one as the path.")
        # A test table without the training table's column has no labels, whatever else it has.
        if reading.label_heading:
            hints = dataclasses.replace(hints, label_column=reading.label_heading, binding=True)
    if not readings:
        raise NoLabelsError(
            " ".join([f"No table in {folder} gives the images' labels.", *reasons[:1]])
        )
    for reason in reasons:
        logger.warning("Left out a table. %s", reason)
    entries = [entry for reading in readings.values() for entry in reading.entries]
    # A lone table is the same data whether it or its folder is given.
    only, *others = readings.values()
    return _source(entries, folder if others else only.table.path, root)


def understand(path: Path, top: Path, split: str | None, hints: Hints) -> Reading:
    """Looks for the images from the table's folder, and then from `top`, the one that was given."""
    bases = [path.parent, top]
    if hints.image_folder:
        named = path.parent / user_path(hints.image_folder)
        if hints.binding and not named.is_dir():
            raise NoLabelsError(
                f"There is no folder {named}. data.image_folder starts at the table."
            )
        bases = [named] if hints.binding else [*bases, *filter(Path.is_dir, [named])]
    errors = []
    for base in dict.fromkeys(bases):
        try:
            return _read(path, FileFinder(base), split, hints)
        except UserError as error:
            errors.append(error)
    raise next((error for error in errors if not isinstance(error, NoLabelsError)), errors[0])


def _read(path: Path, finder: FileFinder, split: str | None, hints: Hints) -> Reading:
    table = read_table(path, finder)
    roles = roles_of(table, finder, hints, held_out=split not in (None, "train"))
    (paths,) = roles["path"]
    for column in (paths, *roles["label"]):
        table.refuse(
            column, lambda c: "\n" in c, "ends a cell that runs over lines. Check its quotes."
        )
    table.refuse(paths, lambda cell: not cell, "has no path. Fill it in or remove it.")
    labels = labels_in(table, roles["label"])
    if roles["split"]:
        splits = splits_in(table, roles["split"])
        files, starts = finder.files(paths.cells, splits)
    else:
        splits = [split or "train"] * len(labels)
        files, starts = finder.files(paths.cells, [split or split_in(path.stem)] * len(labels))
    return Reading(table, roles, split, list(map(Entry, splits, labels, files)), starts)


def _source(entries: Sequence[Entry], name: Path, root: Path) -> Source:
    _refuse_several_labels(entries, name)
    for doubt in doubts_about({entry.label for entry in entries}, name):
        logger.warning("%s.", doubt)
    # In a folder's order, so that sorting the table changes nothing.
    ordered = sorted(set(entries), key=lambda entry: (entry.split, Path(entry.file)))
    return files_source(ordered, name, root)


def _refuse_several_labels(entries: Sequence[Entry], name: Path) -> None:
    """As tables of boxes or captions give. A few are slips, which get the warning of duplicates."""
    labels = collections.defaultdict(set)
    for _, label, file in entries:
        labels[file].add(label)
    several = [file for file, own in labels.items() if len(own) > 1]
    if len(several) > max(1, len(labels) / 10):
        raise UserError(
            f"{name} gives {len(several):,} images several labels, as {printable(several[0])} has "
            f"{listed(sorted(labels[several[0]]), 3)}. An image must have one: keep one row for "
            "each, or name another column with --config.data.label_column=HEADING."
        )


def _refuse_folder_hints(path: Path, hints: Hints) -> None:
    if hints.for_folders and hints.binding:
        raise UserError(
            f"data.class_depth and data.full_class_names are for class folders, and {path} has "
            "its labels in a table. Remove them."
        )


def _split_of(table: Path) -> str | None:
    return next(filter(None, map(split_in, reversed(table.with_suffix("").parts))), None)


def _folders_of(entries: Sequence[Entry]) -> set[str]:
    return {entry.file.rpartition(os.sep)[0] for entry in entries}
