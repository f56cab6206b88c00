"""Tables of paths and labels: one that is given, or those in a folder."""

import collections
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.named_files import doubts_about, files_source
from multiverse_jax.data.sources.source import Hints, Source, split_in
from multiverse_jax.data.sources.tables.cells import NoLabelsError
from multiverse_jax.data.sources.tables.reading import Entry, read_entries
from multiverse_jax.errors import UserError, listed, printable

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl")

logger = logging.getLogger(__name__)


def table_source(table: Path, hints: Hints, root: Path) -> Source:
    _refuse_folder_hints(table, hints)
    entries, _ = read_entries(table, table.parent, None, hints)
    named = {file for _, _, file in entries}
    folders = sorted({file.rpartition(os.sep)[0] for file in named})
    beside = (str(file) for folder in folders for file in Path(folder).glob("[!.]*"))
    if others := sorted(file for file in beside if has_image_suffix(file) and file not in named):
        logger.info("Left out, as the table does not list them: %s.", listed(others, 2))
    return _source(entries, table, root)


def tables_source(folder: Path, tables: Sequence[Path], hints: Hints, root: Path) -> Source:
    """Each table gives the split in its name or its folder's name, and else the training split."""
    _refuse_folder_hints(folder, hints)
    splits = {table: _split_of(table.relative_to(folder)) for table in tables}
    read: dict[str, tuple[Path, list[Entry]]] = {}
    unlabelled: list[UserError] = []
    for table in sorted(tables, key=lambda table: (splits[table] != "train", bool(splits[table]))):
        if "submission" in table.name.lower():
            unlabelled.append(NoLabelsError(f"{table} has only placeholders for labels."))
            continue
        if not splits[table] and "train" in read and splits[read["train"][0]]:
            unlabelled.append(NoLabelsError(f"{table} is named for no split, unlike others."))
            continue
        try:
            entries, label = read_entries(table, folder, splits[table], hints)
        except NoLabelsError as error:
            unlabelled.append(error)
            continue
        first, _ = read.setdefault(splits[table] or "train", (table, entries))
        if first != table:
            raise UserError(f"Both {first} and {table} label the images. Give one as the path.")
        # A test table without the training table's column has no labels, whatever else it has.
        hints = dataclasses.replace(hints, label_column=label, binding=True) if label else hints
    if not read:
        why = str(unlabelled[0]) if unlabelled else ""
        raise NoLabelsError(f"No table in {folder} gives the images' labels. {why}".strip())
    for reason in unlabelled:
        logger.warning("Left out a table. %s", reason)
    # A lone table is the same data whether it or its folder is given.
    (first, _), *others = read.values()
    every = [entry for _, entries in read.values() for entry in entries]
    return _source(every, folder if others else first, root)


def _refuse_folder_hints(path: Path, hints: Hints) -> None:
    if hints.for_folders and hints.binding:
        raise UserError(
            f"data.class_depth and data.full_class_names are for class folders, and {path} has "
            "its labels in a table. Remove them."
        )


def _split_of(table: Path) -> str | None:
    return next(filter(None, map(split_in, reversed(table.with_suffix("").parts))), None)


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


def _source(entries: Sequence[Entry], name: Path, root: Path) -> Source:
    _refuse_several_labels(entries, name)
    files: dict[str, dict[str, set[str]]] = {}
    for split, label, file in entries:
        files.setdefault(split, {}).setdefault(label, set()).add(file)
    for doubt in doubts_about({label for _, label, _ in entries}, name):
        logger.warning("%s.", doubt)
    # In a folder's order, so that sorting the table changes nothing.
    ordered = {
        split: {label: sorted(own, key=Path) for label, own in classes.items()}
        for split, classes in sorted(files.items())
    }
    return files_source(ordered, name, root)
