"""Which columns of a table give the paths, the labels and the splits, and what they say."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from multiverse_jax.data.sources.named_files import NO_LABEL, class_name
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, split_in, words_of
from multiverse_jax.data.sources.tables.cells import (
    HEADINGS,
    ROWS_SAMPLED,
    Column,
    NoLabelsError,
    Table,
    key_of,
    names_of,
    truth,
)
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.errors import UserError

# With these, a heading such as is_valid says only which split it marks; test_result says more.
_FILLERS = frozenset({"is", "in", "for", "set", "split", "data", "image", "img"})
_OR_IGNORE = "or ignore the column with --config.data.split_column=none"


def roles_of(
    table: Table, finder: FileFinder, hints: Hints, held_out: bool
) -> dict[str, list[Column]]:
    """The columns of the path, the label and the split: the config's, or else those that fit.

    A table of `held_out` images need not have the column that divides the training table.
    """
    path = path_column(table, finder, hints)
    free = _without(table.columns, path)
    no_split = hints.split_column.lower() == "none"
    absent = held_out and all(column.key != key_of(hints.split_column) for column in table.columns)
    split = [] if no_split or absent else given_column(table, "split", hints)
    label = given_column(table, "label", hints) or _evident_labels(table, _without(free, split))
    # A lone column has the labels, even if one of its classes is "train".
    if not split and not no_split and len(free) > 1:
        split = _split_columns(table, _without(free, label))
    if len(label) != 1:
        group = given_column(table, "group", dataclasses.replace(hints, binding=False))
        label = _grouping_labels(table, _without(free, label + split + group), label, hints)
    return {"path": path, "label": label, "split": split}


def labels_in(table: Table, columns: Sequence[Column]) -> list[str]:
    if len(columns) == 1:
        (column,) = columns
        for row, cell in enumerate(column.cells):
            if cell in NO_LABEL:
                finding = f"has no label{cell and f' ({cell})'}. Fill it in or remove it."
                error = table.refusal(row, finding)
                raise NoLabelsError(*error.args) if NO_LABEL.issuperset(column.cells) else error
        return list(map(class_name, column.cells))
    for column in columns:
        table.refuse(
            column, lambda c: c and truth(c) is None, "has {cell} in {column}. Use 0 or 1."
        )
    marks = _marks(columns)
    for row in np.flatnonzero(marks.sum(axis=1) != 1)[:1].tolist():
        marked = [column for column in columns if column.marks[row]]
        raise table.refusal(
            row,
            f"has {f'several labels ({names_of(marked)})' if marked else 'no label'}, and an "
            "image must have one. Mend or remove the row, or learn a single column with "
            "--config.data.label_column=HEADING.",
        )
    names = [class_name(column.heading) for column in columns]
    if "" in names or len(set(names)) < len(names):
        raise UserError(f"Give each one-hot column of {table.path} a heading of its own.")
    return [names[place] for place in marks.argmax(axis=1)]


def splits_in(table: Table, columns: Sequence[Column]) -> list[str]:
    if not _is_flag(column := columns[0]):
        table.refuse(
            column,
            lambda cell: cell.lower() not in SPLIT_SPELLINGS,
            "has the split {cell} in {column}. Use train, validation or test (or True and False "
            f"under a heading such as is_valid or is_test), {_OR_IGNORE}.",
        )
        return [SPLIT_SPELLINGS[cell.lower()] for cell in column.cells]
    flagged = [str(split_in(column.heading)) for column in columns]
    if len(set(flagged)) < len(flagged):
        _at_most_one(table, "split", columns)
    finding = f"has {{cell}} in {{column}}. Use True or False, {_OR_IGNORE}."
    for column in columns:
        table.refuse(column, lambda cell: truth(cell) is None, finding)
    unmarked = [split for split in ("train", "test", "validation") if split not in flagged][:1]
    splits = []
    for row, marks in enumerate(_marks(columns).tolist()):
        marked = [split for split, mark in zip(flagged, marks, strict=True) if mark] or unmarked
        if len(marked) != 1:
            raise table.refusal(row, f"is in {len(marked)} splits. Mark one, {_OR_IGNORE}.")
        splits += marked
    return splits


def given_column(table: Table, role: str, hints: Hints) -> list[Column]:
    """The column that the config gives for `role`, by its heading or its number."""
    if not (wanted := getattr(hints, f"{role}_column")):
        return []
    found = (
        [column for column in table.columns if column.heading == wanted]
        or [column for column in table.columns if column.key == key_of(wanted)]
        or [column for column in table.columns if str(column.number) == wanted]
    )
    if not found and hints.binding:
        raise NoLabelsError(
            f"{table.path} has no {role} column {wanted!r}. "
            f"Its columns are {names_of(table.columns)}."
        )
    return _at_most_one(table, role, found)


def path_column(table: Table, finder: FileFinder, hints: Hints) -> list[Column]:
    """The config's, or else the one whose cells name files."""
    if given := given_column(table, "path", hints):
        return given
    for columns in (_headed("path", table.columns), table.columns):
        for names_file in finder.tests(cell for c in columns for cell in c.cells[:ROWS_SAMPLED]):
            if found := _naming_most(columns, names_file):
                # A column without a heading, beside columns with one, numbers the rows.
                found = [c for c in found if c.heading] or found
                # Any count fits names that are numbers, once those may have lost their zeros.
                exact = _naming_most(found, finder.matches) if len(found) > 1 else []
                return _at_most_one(table, "path", exact or found)
    raise NoLabelsError(f"No column of {table.path} names files in or below {finder.base}.")


def _naming_most(columns: Sequence[Column], names_file: Callable[[str], object]) -> list[Column]:
    # Different cells are counted, since the labels 0 and 1 also fit 0.jpg and 1.jpg.
    counts = {c: sum(map(bool, map(names_file, set(c.cells[:ROWS_SAMPLED])))) for c in columns}
    return [column for column in columns if counts[column] > 0.9 * max(counts.values())]


def _evident_labels(table: Table, free: Sequence[Column]) -> list[Column]:
    """The label's column, or its one-hot columns, if the headings or the 0s and 1s show them."""
    named = _headed("label", free)
    if any(column.key == "label" or not column.is_binary for column in named):
        return _at_most_one(table, "label", named)
    # Columns named like splits are classes only if the other columns need them.
    flags, binary = list(filter(_is_flag, free)), [column for column in free if column.is_binary]
    block = max(_without(binary, flags), binary, key=_one_hot_share)
    nothing_else = len(block) > 2 and not _without(free, block + flags)
    if _without(binary, flags) and (nothing_else or _one_hot_share(block) > 0.75):
        return block
    return _at_most_one(table, "label", named)


def _grouping_labels(
    table: Table, free: Sequence[Column], one_hot: list[Column], hints: Hints
) -> list[Column]:
    """Where no heading tells, the label is the only column, or one-hot block, that groups rows."""
    rows, free = len(table.lines), [column for column in free if column.key != "split"]
    found = [column for column in free if 1 < len(set(column.cells)) < rows]
    if one_hot:
        # Sizes and dates vary far more than labels do.
        if rivals := [column for column in found if len(set(column.cells)) <= min(100, rows / 4)]:
            _at_most_one(table, "label", rivals + one_hot)
        return one_hot
    # Other data than the training set may well have one class, or one image of each.
    if found or (len(free) == 1 and not hints.binding):
        return _at_most_one(table, "label", found or free)
    raise NoLabelsError(
        f"No column of {table.path} groups the images into classes. "
        "Name the one that has their labels with --config.data.label_column=HEADING."
    )


def _split_columns(table: Table, free: Sequence[Column]) -> list[Column]:
    """One column with the names of splits, or any number of flags, or none."""
    found = [c for c in free if c.key == "split"] or list(filter(_names_splits, free))
    return _at_most_one(table, "split", found) or list(filter(_is_flag, free))


def _names_splits(column: Column) -> bool:
    """Even with stray values, so that these are refused and the column is not dropped."""
    cells = collections.Counter(cell.lower() for cell in column.cells)
    splits = {SPLIT_SPELLINGS[cell] for cell in cells if cell in SPLIT_SPELLINGS}
    if len(cells) == 1:
        return False
    if column.key in HEADINGS["split"]:
        return bool(splits) or (column.is_binary and column.key != "fold")
    # "valid" alone may well be the opposite of "invalid".
    mostly = 2 * sum(cells[spelling] for spelling in SPLIT_SPELLINGS) >= cells.total() - cells[""]
    return len(splits) > 1 or (mostly and bool(splits - {"validation"}))


def _is_flag(column: Column) -> bool:
    """Whether it says yes or no to the split in its heading, as is_valid does."""
    words = words_of(column.heading)
    only_a_split = split_in(column.heading) and set(words) - SPLIT_SPELLINGS.keys() <= _FILLERS
    return bool(only_a_split) and (words[0] == "is" or column.is_binary)


def _headed(role: str, columns: Sequence[Column]) -> list[Column]:
    """Those with a usual heading for `role`. Its own name wins over the others."""
    return [c for c in columns if c.key == role] or [c for c in columns if c.key in HEADINGS[role]]


def _at_most_one(table: Table, role: str, columns: Sequence[Column]) -> list[Column]:
    if len(columns) > 1:
        example = columns[0].heading or str(columns[0].number)
        raise UserError(
            f"In {table.path}, either {names_of(columns[:-1])} or {columns[-1]} could be the "
            f"{role}. Choose one, as in --config.data.{role}_column={example!r}, or name it "
            f'"{role}".'
        )
    return list(columns)


def _without(columns: Sequence[Column], taken: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column not in taken]


def _marks(columns: Sequence[Column]) -> np.ndarray:
    return np.column_stack([column.marks for column in columns])


def _one_hot_share(columns: Sequence[Column]) -> float:
    return float((_marks(columns).sum(axis=1) == 1).mean()) if len(columns) > 1 else 0.0
