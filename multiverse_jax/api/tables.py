"""How a file of result rows is recognised."""

from collections.abc import Sequence
from pathlib import Path

from multiverse_jax.data.text_files import write_csv as write_csv


def holds_rows(columns: Sequence[str], path: Path) -> bool:
    """Whether `write_csv` wrote the file with these columns.

    One that a spreadsheet has saved since, perhaps with corrected labels, has lost our quotes.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = ",".join(columns) + "\n"
        return file.readline(len(header)) == header and _is_ours(file.readline(2**16))


def _is_ours(line: str) -> bool:
    """Quoted text, a number such as the position of an image that had no path, or no row."""
    return not line or line.startswith('"') or line.partition(",")[0].isdecimal()
