"""Tables of paths and labels: one that is given, or those in a folder."""

import collections
import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.sources.named_files import doubts_about, files_source
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, Source, split_in
from multiverse_jax.data.sources.tables.cells import (
    HEADINGS,
    NoLabelsError,
    Table,
    key_of,
    read_table,
)
from multiverse_jax.data.sources.tables.columns import (
    NO_COLUMN,
    flag_columns,
    label_columns,
    label_columns_among,
    labels_in,
    named_column,
    named_split_column,
    path_column,
    split_columns,
    splits_in,
)
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.errors import UserError, listed, printable
from multiverse_jax.storage import user_path

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl")
# An image's split, its class and its file.
Entry = tuple[str, str, str]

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


def read_entries(
    path: Path, top: Path, split: str | None, hints: Hints, quiet: bool = False
) -> tuple[list[Entry], str]:
    """A table's images, and the heading of its labels. `top` is the folder that was given."""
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
            return _read(path, FileFinder(base), split, hints, quiet)
        except UserError as error:
            errors.append(error)
    raise next((error for error in errors if not isinstance(error, NoLabelsError)), errors[0])


def _read(
    path: Path, finder: FileFinder, split: str | None, hints: Hints, quiet: bool
) -> tuple[list[Entry], str]:
    table = read_table(path, finder)
    if (
        split not in (None, "train")
        and hints.split_column.lower() != NO_COLUMN
        and key_of(hints.split_column) not in map(key_of, table.headings)
    ):
        # The column may only part the training table.
        hints = dataclasses.replace(hints, split_column="")
    roles = _roles(table, finder, hints)
    cells = table.columns[roles["path"][0]]
    for row, cell in enumerate(cells):
        if any("\n" in table.columns[column][row] for column in roles["path"] + roles["label"]):
            raise table.refusal(row, "ends a cell that runs over lines. Check its quotes.")
        if not cell:
            raise table.refusal(row, "has no path. Fill it in or remove it.")
    labels = labels_in(table, roles["label"])
    if roles["split"]:
        splits = splits_in(table, roles["split"])
        files, starts = finder.files(cells, splits)
    else:
        splits = [split or "train"] * len(cells)
        files, starts = finder.files(cells, [split or split_in(path.stem)] * len(cells))
    entries = list(zip(splits, labels, files, strict=True))
    heading = table.headings[roles["label"][0]] if len(roles["label"]) == 1 else ""
    if quiet:
        return entries, heading

    reading = [
        f"the {role}s are in {_names(table, found)}" for role, found in roles.items() if found
    ]
    reading += [f"it gives the {split} split"] if split and not roles["split"] else []
    logger.info(
        "Reading %s: %s, and the images are in %s.",
        printable(str(path)),
        ", ".join(reading),
        listed(starts, 2),
    )
    for level, finding in _left_out(table, roles, files):
        logger.log(level, "%s.", finding)
    return entries, heading


def _roles(table: Table, finder: FileFinder, hints: Hints) -> dict[str, list[int]]:
    """The columns of the path, the label and the split."""
    path = path_column(table, finder, hints)
    free = [column for column in range(len(table.columns)) if column != path]
    given = named_split_column(table, hints)
    others = [column for column in free if column not in given]
    label = named_column(table, "label", hints) or label_columns(
        table, others, flag_columns(table, others)
    )
    # A lone column has the labels, even if one of its classes is "train".
    rest = [column for column in free if column not in label] if len(free) > 1 else []
    split = given or ([] if hints.split_column.lower() == NO_COLUMN else split_columns(table, rest))
    if len(label) != 1:
        rest = [column for column in free if column not in label + split]
        label = label_columns_among(table, rest, label, hints)
    return {"path": [path], "label": label, "split": split}


def _left_out(
    table: Table, roles: dict[str, list[int]], files: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """What the reading does not use, as a warning where that may be splits."""
    used = {column for columns in roles.values() for column in columns}
    if unused := [c for c, cells in enumerate(table.columns) if c not in used and any(cells)]:
        splits = not roles["split"] and any(table.key(c) in HEADINGS["split"] for c in unused)
        yield (
            logging.WARNING if splits else logging.INFO,
            f"Columns left out: {_names(table, unused)}",
        )
    if table.rows_above:
        yield logging.INFO, f"Rows left out, as they stand above the table: {table.rows_above}"
    folders = {file.rpartition(os.sep)[0] for file in files}
    names = {name.lower() for folder in folders for name in Path(folder).parts}
    shared = set.intersection(*({name.lower() for name in Path(f).parts} for f in folders))
    if not roles["split"] and len(pooled := sorted(SPLIT_SPELLINGS.keys() & names - shared)) > 1:
        yield (
            logging.WARNING,
            (
                f"The images in the folders {listed(pooled)} are pooled. "
                'To keep those splits, add a column "split" to the table'
            ),
        )


def _names(table: Table, columns: Sequence[int]) -> str:
    return listed(list(map(table.name, columns)), 8)
