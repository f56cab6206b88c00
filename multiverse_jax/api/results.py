"""Results that are plain dicts and lists, and that print as tables in a terminal or a notebook."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from multiverse_jax.errors import listed, printable

_MOST_ROWS_SHOWN = 40
_MOST_ITEMS_SHOWN = 5


class Figures(dict[str, Any]):
    """Named figures, with the keys that the command gives with `--json`.

    >>> Figures(error=0.123456789, split="test")
    error  0.123457
    split  test
    """

    def __repr__(self) -> str:
        return text_table((name, _shown(value)) for name, value in self.items())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return _html_table([], [(name, _shown(value)) for name, value in self.items()])


class Rows(list[dict[str, Any]]):
    """A table as a list of dicts, which `pandas.DataFrame` takes as it is.

    >>> Rows([{"layers": 1, "error": 0.25}, {"layers": 2, "error": None}])
    layers  error
    1       0.25
    2
    """

    def __repr__(self) -> str:
        header, cells = self._cells()
        return text_table([header, *cells]) if self else "[]"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return _html_table(*self._cells())

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        shown = self[:_MOST_ROWS_SHOWN]
        header = list(dict.fromkeys(name for row in shown for name in row))
        cells = [[_shown(row.get(name)) for name in header] for row in shown]
        if rest := len(self) - len(shown):
            cells.append([f"and {rest:,} more", *[""] * (len(header) - 1)])
        return header, cells


def text_table(rows: Iterable[Sequence[object]]) -> str:
    """Columns that line up."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if getattr(value, "ndim", 0):
        return f"array {value.shape}"
    if isinstance(value, list) and len(value) > _MOST_ITEMS_SHOWN:
        return listed([_shown(item) for item in value], _MOST_ITEMS_SHOWN)
    return "" if value is None else str(value)


def _html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return (
            "<tr>"
            + "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells)
            + "</tr>"
        )

    lines = [line("th", header)] * bool(header) + [line("td", row) for row in rows]
    return f"<table>{''.join(lines)}</table>"
