"""Results on standard output, for people or as JSON."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from multiverse_jax.api.results import text_table


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    print(text_table(rows))
