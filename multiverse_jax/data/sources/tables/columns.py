"""Which columns of a table give the paths, the labels and the splits, and what they say."""

import collections
import contextlib
import functools
from collections.abc import Callable, Sequence

import numpy as np

from multiverse_jax.data.sources.named_files import NO_LABEL, class_name
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, split_in, words_of
from multiverse_jax.data.sources.tables.cells import (
    HEADINGS,
    ROWS_SAMPLED,
    NoLabelsError,
    Table,
    key_of,
)
from multiverse_jax.data.sources.tables.files import FileFinder
from multiverse_jax.errors import UserError, listed

# Spreadsheets save TRUE and FALSE in their user's language.
_YES = ("true", "yes", "t", "y", "x", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_NO = ("false", "no", "f", "n", "falsch", "faux", "falso", "onwaar")
NO_COLUMN = "none"
# With these, a heading such as is_valid says only which split it marks; test_result says more.
_FILLERS = frozenset({"is", "in", "for", "set", "split", "data", "image", "img"})
_OR_IGNORE = f"or ignore the column with --config.data.split_column={NO_COLUMN}"


@functools.lru_cache(maxsize=64)
def truth(cell: str) -> bool | None:
    """
    >>> [truth(cell) for cell in ("TRUE", "0.0", "1E+00", "2", "")]
    [True, False, True, None, None]
    """
    with contextlib.suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return cell.lower() in _YES if cell.lower() in _YES + _NO else None


def is_binary(cells: Sequence[str]) -> bool:
    """Even with a few stray values, so that these are refused and the column is not dropped."""
    filled = list(filter(None, cells))
    return sum(truth(cell) is not None for cell in filled) > 0.8 * len(filled)


def named_column(table: Table, role: str, hints: Hints) -> list[int]:
    """The column that the config gives for `role`, by its heading or its number from 1."""
    wanted, every = getattr(hints, f"{role}_column"), range(len(table.headings))
    if not wanted:
        return []
    found = (
        [column for column in every if table.headings[column] == wanted]
        or [column for column in every if table.key(column) == key_of(wanted)]
        or [column for column in every if str(column + 1) == wanted]
    )
    if not found and hints.binding:
        raise NoLabelsError(
            f"{table.path} has no {role} column {wanted!r}. "
            f"Its columns are {listed(list(map(table.name, every)), 12)}."
        )
    return found and [the_one(table, role, found)]


def the_one(table: Table, role: str, columns: Sequence[int]) -> int:
    if len(columns) > 1:
        *others, last = map(table.name, columns)
        example = table.headings[columns[0]] or str(columns[0] + 1)
        raise UserError(
            f"In {table.path}, either {listed(others, 8)} or {last} could be the {role}. Choose "
            f'one, as in --config.data.{role}_column={example!r}, or name it "{role}".'
        )
    return columns[0]


def headed(table: Table, role: str, columns: Sequence[int]) -> list[int]:
    """Those with a usual heading for `role`. Its own name wins over the others."""
    return [column for column in columns if table.key(column) == role] or [
        column for column in columns if table.key(column) in HEADINGS[role]
    ]


def path_column(table: Table, finder: FileFinder, hints: Hints) -> int:
    """The column whose cells name files."""
    if given := named_column(table, "path", hints):
        return given[0]
    every = range(len(table.columns))

    def naming(columns: Sequence[int], names_file: Callable[[str], object]) -> list[int]:
        # Different cells are counted, since the labels 0 and 1 also fit the files 0.jpg and 1.jpg.
        cells = {column: set(table.columns[column][:ROWS_SAMPLED]) for column in columns}
        counts = {c: sum(bool(names_file(cell)) for cell in cells[c]) for c in columns}
        return [c for c in columns if counts[c] > 0.9 * max(counts.values())]

    # A column without a heading, beside columns with one, numbers the rows.
    titled = [column for column in every if table.headings[column]]
    for columns, names_file in (
        (headed(table, "path", every), finder.is_literal),
        (headed(table, "path", every), finder.matches),
        (every, finder.is_literal),
        (every, finder.matches),
    ):
        if found := naming(columns, names_file):
            return the_one(table, "path", [c for c in found if c in titled] or found)
    raise NoLabelsError(f"No column of {table.path} names files in or below {finder.base}.")


def label_columns(table: Table, free: Sequence[int], flags: Sequence[int]) -> list[int]:
    """The label's column, or its one-hot columns, if the headings or the 0s and 1s show them.

    `flags` are named like splits, so they are classes only if the other columns need them.
    """
    named = headed(table, "label", free)
    binary = [column for column in free if is_binary(table.columns[column])]
    if named and (table.key(named[0]) == "label" or not set(named) <= set(binary)):
        return [the_one(table, "label", named)]
    without_flags = [column for column in binary if column not in flags]
    block = max(without_flags, binary, key=lambda columns: _one_hot_share(table, columns))
    nothing_else = len(block) > 2 and set(free) <= {*block, *flags}
    if without_flags and (nothing_else or _one_hot_share(table, block) > 0.75):
        return block
    return named and [the_one(table, "label", named)]


def label_columns_among(
    table: Table, free: Sequence[int], one_hot: list[int], hints: Hints
) -> list[int]:
    """Where no heading tells, the label is the only column, or one-hot block, that groups rows."""
    rows = len(table.lines)
    groups = {column: len(set(table.columns[column])) for column in free}
    free = [column for column in free if table.key(column) != "split"]
    found = [column for column in free if 1 < groups[column] < rows]
    if one_hot:
        # Sizes and dates vary far more than labels do.
        rivals = [column for column in found if groups[column] <= min(100, rows / 4)]
        if rivals:
            the_one(table, "label", [*rivals, *one_hot])
        return one_hot
    # Other data than the training set may well have one class, or one image of each.
    if found := found or (list(free) if len(free) == 1 and not hints.binding else []):
        return [the_one(table, "label", found)]
    raise NoLabelsError(
        f"No column of {table.path} groups the images into classes. "
        "Name the one that has their labels with --config.data.label_column=HEADING."
    )


def labels_in(table: Table, columns: Sequence[int]) -> list[str]:
    if len(columns) > 1:
        for column in columns:
            for row, cell in enumerate(table.columns[column]):
                if cell and truth(cell) is None:
                    raise table.refusal(row, f"has {cell!r} in {table.name(column)}. Use 0 or 1.")
        marks = _marks(table, columns)
        for row in np.flatnonzero(marks.sum(axis=1) != 1)[:1].tolist():
            marked = [table.name(c) for c, mark in zip(columns, marks[row], strict=True) if mark]
            raise table.refusal(
                row,
                f"has {f'several labels ({listed(marked)})' if marked else 'no label'}, and an "
                "image must have one. Mend or remove the row, or learn a single column with "
                "--config.data.label_column=HEADING.",
            )
        names = [class_name(table.headings[column]) for column in columns]
        if "" in names or len(set(names)) < len(names):
            raise UserError(f"Give each one-hot column of {table.path} a heading of its own.")
        return [names[place] for place in marks.argmax(axis=1)]
    cells = table.columns[columns[0]]
    for row, cell in enumerate(cells):
        if cell in NO_LABEL:
            error = table.refusal(
                row, f"has no label{cell and f' ({cell})'}. Fill it in or remove it."
            )
            raise NoLabelsError(*error.args) if NO_LABEL.issuperset(cells) else error
    names_of = {cell: class_name(cell) for cell in set(cells)}
    return [names_of[cell] for cell in cells]


def _marks(table: Table, columns: Sequence[int]) -> np.ndarray:
    return np.array([[bool(truth(cell)) for cell in table.columns[c]] for c in columns]).T


def _one_hot_share(table: Table, columns: Sequence[int]) -> float:
    return float((_marks(table, columns).sum(axis=1) == 1).mean()) if len(columns) > 1 else 0.0


def flag_columns(table: Table, free: Sequence[int]) -> list[int]:
    """Those that say yes or no to the split in their heading, such as is_valid."""

    def is_flag(column: int) -> bool:
        words = words_of(table.headings[column])
        others = set(words) - SPLIT_SPELLINGS.keys()
        if not split_in(table.headings[column]) or not others <= _FILLERS:
            return False
        return words[0] == "is" or is_binary(table.columns[column])

    return list(filter(is_flag, free))


def named_split_column(table: Table, hints: Hints) -> list[int]:
    return [] if hints.split_column.lower() == NO_COLUMN else named_column(table, "split", hints)


def split_columns(table: Table, free: Sequence[int]) -> list[int]:
    """One column with the names of splits, or any number of flags, or none."""
    found = [column for column in free if table.key(column) == "split"] or [
        column for column in free if _names_splits(table, column)
    ]
    return [the_one(table, "split", found)] if found else flag_columns(table, free)


def splits_in(table: Table, columns: Sequence[int]) -> list[str]:
    if flag_columns(table, columns):
        return _flagged_splits(table, columns)
    cells = table.columns[columns[0]]
    for row, cell in enumerate(cells):
        if cell.lower() not in SPLIT_SPELLINGS:
            raise table.refusal(
                row,
                f"has {f'the split {cell!r}' if cell else 'no split'} in {table.name(columns[0])}. "
                "Use train, validation or test (or True and False under a heading such as "
                f"is_valid or is_test), {_OR_IGNORE}.",
            )
    return [SPLIT_SPELLINGS[cell.lower()] for cell in cells]


def _names_splits(table: Table, column: int) -> bool:
    """Even with stray values, so that these are refused and the column is not dropped."""
    cells = collections.Counter(cell.lower() for cell in table.columns[column])
    splits = {SPLIT_SPELLINGS[cell] for cell in cells if cell in SPLIT_SPELLINGS}
    if len(cells) == 1:
        return False
    if table.key(column) in HEADINGS["split"]:
        return bool(splits) or (is_binary(table.columns[column]) and table.key(column) != "fold")
    # "valid" alone may well be the opposite of "invalid".
    named = sum(count for cell, count in cells.items() if cell in SPLIT_SPELLINGS)
    mostly = 2 * named >= cells.total() - cells[""]
    return len(splits) > 1 or (mostly and bool(splits - {"validation"}))


def _flagged_splits(table: Table, columns: Sequence[int]) -> list[str]:
    flagged = {str(split_in(table.headings[column])): column for column in columns}
    if len(flagged) < len(columns):
        the_one(table, "split", columns)
    unmarked = next(s for s in ("train", "test", "validation", "") if s not in flagged)
    splits = []
    for row in range(len(table.lines)):
        for column in columns:
            if truth(cell := table.columns[column][row]) is None:
                raise table.refusal(
                    row, f"has {cell!r} in {table.name(column)}. Use True or False, {_OR_IGNORE}."
                )
        marked = [s for s, column in flagged.items() if truth(table.columns[column][row])]
        if len(marked) > 1 or not (marked or unmarked):
            raise table.refusal(row, f"is in {len(marked)} splits. Mark one, {_OR_IGNORE}.")
        splits.append(marked[0] if marked else unmarked)
    return splits
