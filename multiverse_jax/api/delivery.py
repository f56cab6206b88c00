"""Taking rows of results to wherever they were asked for."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from multiverse_jax.api.results import Figures, Rows
from multiverse_jax.data.text_files import Row, write_csv_file
from multiverse_jax.errors import UnreadableError
from multiverse_jax.inference.predicting import ImageReader
from multiverse_jax.outputs import checked_output, holds_rows
from multiverse_jax.storage import AnyPath, write_atomically

# A `.csv` file, or a function that is handed the rows as they are computed.
Output = AnyPath | Callable[[Iterator[dict[str, Any]]], Any] | None
T = TypeVar("T")


def delivery(
    output: Output, columns: Sequence[str], *also_own: Sequence[str]
) -> Callable[[Iterable[Row]], Any]:
    """Checks the output at once, and returns what takes these columns of rows to it.

    `also_own` are other columns that the same command may have written there before.
    """

    def is_own(file: Path) -> bool:
        return any(holds_rows(own, file) for own in (columns, *also_own))

    take: Callable[[Any], Any] = Rows
    if callable(output):
        take = output
    elif output:
        file = checked_output(output, [".csv"], is_own=is_own)
        take = functools.partial(_written, file, columns)
    return lambda rows: take({column: row[column] for column in columns} for row in rows)


def _written(file: Path, columns: Sequence[str], rows: Iterable[Row]) -> Figures:
    if not (count := write_csv_file(rows, file)):
        write_atomically(file, f"{','.join(columns)}\n".encode("utf-8-sig"))
    return Figures(output=str(file), rows=count)


def unless_any_failed(reader: ImageReader, result: T) -> T:
    if reader.failures:
        message = f"{reader.failures:,} file(s) could not be read. The others are done."
        raise UnreadableError(message, result)
    return result
