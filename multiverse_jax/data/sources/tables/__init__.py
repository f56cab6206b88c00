"""Tables of paths and labels: one that is given, or those in a folder.

`cells` parses a table, `columns` and `groups` say what it means, and `files` finds its images.
"""

import collections
import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.masks import MASKS, masks_among
from multiverse_jax.data.sources.named_files import (
    Entry,
    doubts_about,
    files_source,
    label_key,
    spelt_alike,
)
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, Source, split_in
from multiverse_jax.data.sources.tables.cells import (
    HEADINGS,
    Column,
    NoLabelsError,
    Table,
    names_of,
    read_table,
)
from multiverse_jax.data.sources.tables.columns import labels_in, path_column, roles_of, splits_in
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.data.sources.tables.groups import group_columns, names_in
from multiverse_jax.errors import UserError, listed, printable
from multiverse_jax.storage import user_path

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl")
# Some sets have a table for every image.
_TABLES_TRIED = 10

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one table was understood.

    Attributes:
        roles: The columns of the path, the label, the split and the group.
        split: The split that the table is named for, if any.
        starts: The folders in which its paths start.
        split_folders: The folders that give the splits, if no column does.
    """

    table: Table
    roles: dict[str, list[Column]]
    split: str | None
    entries: list[Entry]
    starts: list[str]
    split_folders: Sequence[str] = ()

    @property
    def unused(self) -> list[Column]:
        used = {column for own in self.roles.values() for column in own}
        return [c for c in self.table.columns if c not in used and any(c.cells)]

    @property
    def label_heading(self) -> str:
        """Empty for one-hot labels, and for a table without a header."""
        first, *others = self.roles["label"]
        return "" if others else first.heading

    def tell(self) -> None:
        """Logs the reading and what it leaves out, as a warning where that may be splits."""
        table, has_splits = self.table, bool(self.roles["split"] or self.split_folders)
        found = [f"the {role}s are in {names_of(own)}" for role, own in self.roles.items() if own]
        if self.split_folders:
            found.append(f"the splits are the folders {listed(self.split_folders)}")
        found += [f"it gives the {self.split} split"] if self.split and not has_splits else []
        reading = f"{', '.join(found)}, and the images are in {listed(self.starts, 2)}"
        logger.info("Reading %s: %s.", printable(str(table.path)), reading)
        if unused := self.unused:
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
    reading = understand(table, table.parent, None, hints, root)
    source = _source([reading], table, hints, root)
    named = {entry.file for entry in reading.entries}
    beside = (str(f) for folder in _folders_of(reading.entries) for f in Path(folder).glob("[!.]*"))
    if others := sorted(file for file in beside if has_image_suffix(file) and file not in named):
        logger.info("Left out, as the table does not list them: %s.", listed(others, 2))
    return source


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
            reading = understand(table, folder, splits[table], hints, root)
        except NoLabelsError as error:
            reasons.append(str(error))
            continue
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
        logger.warning("Left out a table: %s", reason)
    # A lone table is the same data whether it or its folder is given.
    only, *others = readings.values()
    return _source([only, *others], folder if others else only.table.path, hints, root)


def grouped_by_tables(
    entries: Sequence[Entry], tables: Sequence[Path], top: Path, hints: Hints
) -> tuple[Sequence[Entry], list[Path]]:
    """The images of class folders, with the groups that tables give them, and those tables."""
    if not tables or not (hints.grouping or hints.group_column):
        return _ungrouped(entries, top, hints), []
    labels = {os.path.normpath(entry.file): entry.label for entry in entries}
    finders = {base: FileFinder(base) for base in (top, *(t.parent for t in uppermost(tables)))}
    groups: dict[str, str] = {}
    used = []
    for path in uppermost(tables):
        # A table that lists no images, or lacks the column, is about something else.
        for base in dict.fromkeys((path.parent, top)):
            with contextlib.suppress(UserError):
                table = read_table(path, finders[base])
                (paths,) = path_column(table, finders[base], hints)
                files, _ = finders[base].files(
                    paths.cells, [split_in(path.stem)] * len(paths.cells)
                )
                free = [column for column in table.columns if column is not paths]
                (column,) = group_columns([table], free, [labels.get(f, "") for f in files], hints)
                if column and not labels.keys().isdisjoint(files):
                    logger.info("The groups are in %s of %s.", column, printable(str(path)))
                    groups |= zip(files, names_in(table, column), strict=True)
                    used.append(path)
                break
    if not used:
        return _ungrouped(entries, top, hints), []
    return [e._replace(group=groups.get(os.path.normpath(e.file), "")) for e in entries], used


def _ungrouped(entries: Sequence[Entry], top: Path, hints: Hints) -> Sequence[Entry]:
    if hints.group_column and hints.binding:
        raise UserError(
            f"data.group_column is {hints.group_column!r}, but no table in {top} lists its images "
            "with such a column. Add one, or find groups in the paths with data.group_pattern."
        )
    return entries


def uppermost(tables: Sequence[Path]) -> list[Path]:
    return sorted(tables, key=lambda table: len(table.parts))[:_TABLES_TRIED]


def understand(
    path: Path, top: Path, split: str | None, hints: Hints, root: Path | None = None
) -> Reading:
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
            return _read(path, FileFinder(base, root if hints.skip_masks else None), split, hints)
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
    if hints.merge_spellings and (blank := [n for n in set(labels) if not label_key(n)]):
        row = min(map(labels.index, blank))
        raise table.refusal(row, "has only invisible characters as its label. Fill it in.")
    if roles["split"]:
        splits = splits_in(table, roles["split"])
        files, starts = finder.files(paths.cells, splits)
    else:
        splits = [split or "train"] * len(labels)
        files, starts = finder.files(paths.cells, [split or split_in(path.stem)] * len(labels))
    return Reading(table, roles, split, list(map(Entry, splits, labels, files)), starts)


def _with_folder_splits(reading: Reading) -> Reading:
    """With the splits that its images' folders are named for, if these are not just classes."""
    folders = list(_folders_of(reading.entries))
    by_depth = zip(*(Path(folder).parts for folder in folders), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda names: len(set(names)) == 1, by_depth))
    # In train/train/1.jpg one level is the split, and the other a class of vehicles.
    levels: dict[int, dict[str, str]] = collections.defaultdict(dict)
    for folder in folders:
        for depth, name in enumerate(Path(folder).parts[shared:]):
            if split_in(name):
                levels[depth][folder] = name
    names = max((levels[depth] for depth in sorted(levels)), key=len, default={})
    splits = {folder: str(split_in(name)) for folder, name in names.items()}
    entries = [
        entry._replace(split=splits.get(entry.file.rpartition(os.sep)[0], "train"))
        for entry in reading.entries
    ]
    divides_a_class = len({entry[:2] for entry in entries}) > len({e.label for e in entries})
    if "train" not in splits.values() or not divides_a_class:
        return reading
    return dataclasses.replace(reading, entries=entries, split_folders=sorted(set(names.values())))


def _with_groups(readings: Sequence[Reading], hints: Hints) -> list[Reading]:
    labels = [entry.label for reading in readings for entry in reading.entries]
    columns = group_columns([r.table for r in readings], readings[0].unused, labels, hints)

    def grouped(reading: Reading, column: Column) -> Reading:
        names = names_in(reading.table, column)
        entries = [Entry(*e[:3], name) for e, name in zip(reading.entries, names, strict=True)]
        roles = reading.roles | {"group": [column]}
        return dataclasses.replace(reading, roles=roles, entries=entries)

    return [grouped(r, c) if c else r for r, c in zip(readings, columns, strict=True)]


def _source(readings: Sequence[Reading], name: Path, hints: Hints, root: Path) -> Source:
    first, *others = readings
    splits_told = others or first.roles["split"] or hints.split_column.lower() == "none"
    if hints.folder_splits and not splits_told:
        readings = [_with_folder_splits(first)]
    entries = []
    for reading in _with_groups(readings, hints):
        reading.tell()
        entries += reading.entries
    if hints.skip_masks and (masks := masks_among(sorted(e.file for e in entries), root)):
        logger.warning("Left out, as %s: %s.", MASKS, listed(sorted(masks), 3))
        entries = [entry for entry in entries if entry.file not in masks]
    entries = spelt_alike(entries, name) if hints.merge_spellings else entries
    _refuse_several_labels(entries, name)
    for doubt in doubts_about({entry.label for entry in entries}, name):
        logger.warning("%s.", doubt)
    # In a folder's order, so that sorting the table changes nothing.
    distinct = {entry[:3]: entry for entry in sorted(entries)}.values()
    ordered = sorted(distinct, key=lambda entry: (entry.split, Path(entry.file)))
    return files_source(ordered, name, root)


def _refuse_several_labels(entries: Sequence[Entry], name: Path) -> None:
    """As tables of boxes or captions give. A few are slips, which get the warning of duplicates."""
    labels = collections.defaultdict(set)
    for _, label, file, _ in entries:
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
