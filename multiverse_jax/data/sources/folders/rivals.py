"""Class folders that a table beside them contradicts, as when they only spread the files out."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from multiverse_jax.data.sources.source import Hints, split_in, words_of
from multiverse_jax.data.sources.tables.reading import read_entries
from multiverse_jax.errors import UserError, listed

# Some sets have a table for every image.
_TABLES_TRIED = 10
# Predictions and noisy labels agree with the folders more than this, and unrelated groups less.
_AGREEMENT = 2 / 3


def refuse_rival_tables(
    files: Mapping[str, Sequence[str]], tables: Sequence[str], top: Path
) -> None:
    """`files` has each class folder's training images.

    Any table counts against folders that are merely numbered, and a training table against any.
    """
    numbered = len({tuple(words_of(name)) for name in files}) == 1 or all(
        re.fullmatch(r"[0-9a-f]{1,2}", name) for name in files
    )
    rivals = [Path(t) for t in tables if numbered or split_in(Path(t).stem) == "train"]
    for table in sorted(rivals, key=lambda table: len(table.parts))[:_TABLES_TRIED]:
        labels = {}
        with contextlib.suppress(UserError):
            entries, heading = read_entries(table, top, None, Hints(), quiet=True)
            labels = {file: label for _, label, file in entries}
        pairs = collections.Counter(
            (name, labels[file])
            for name, own in files.items()
            for file in map(os.path.normpath, own)
            if file in labels
        )
        if 2 * pairs.total() > sum(map(len, files.values())) and not _agree(pairs):
            column = f"label_column={heading!r}" if heading else "image_folder=."
            raise UserError(
                f"The folders {listed(sorted(files), 3)} could be the classes, but {table} groups "
                f"their images otherwise. Add --config.data.{column} to follow the table, or "
                "--config.data.class_depth=1 to follow the folders."
            )


def _agree(pairs: collections.Counter[tuple[str, str]]) -> bool:
    """Whether the folder mostly tells the label, and the label the folder."""

    def told_by(side: int) -> Iterable[int]:
        return {pair[side]: count for pair, count in reversed(pairs.most_common())}.values()

    return all(sum(told_by(side)) > _AGREEMENT * pairs.total() for side in (0, 1))
