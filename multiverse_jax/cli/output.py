"""Results on standard output, for people or as JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def error_text(error: float, examples: int) -> str:
    return f"{error:.2%} of {examples:,} images"


def accuracy_text(figures: Mapping[str, Any], prefix: str = "") -> str:
    accuracy, spread, pairs = (figures[prefix + k] for k in ("accuracy", "standard_error", "pairs"))
    return f"{accuracy:.4f} ± {spread:.4f} on {pairs:,} pairs"
