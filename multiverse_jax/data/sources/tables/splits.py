"""Which columns of a table give the splits."""

import collections
from collections.abc import Sequence

from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, split_in, words_of
from multiverse_jax.data.sources.tables.cells import HEADINGS, Table
from multiverse_jax.data.sources.tables.columns import is_binary, named_column, the_one, truth

NO_COLUMN = "none"
# With these, a heading such as is_valid says only which split it marks; test_result says more.
_FILLERS = frozenset({"is", "in", "for", "set", "split", "data", "image", "img"})
_OR_IGNORE = f"or ignore the column with --config.data.split_column={NO_COLUMN}"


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
