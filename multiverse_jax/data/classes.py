"""The classes that a config names, and the rows that belong to them."""

import difflib
import re
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.sources.source import Part, Source
from multiverse_jax.errors import UserError, listed


def select_classes(part: Part, classes: Sequence[int]) -> Part:
    """The rows of the sorted `classes`, which are numbered again from 0."""
    rows = np.flatnonzero(np.isin(part.labels, classes))
    return part.take(rows, np.searchsorted(classes, part.labels[rows]))


def checked_classes(
    source: Source, classes: Sequence[int | str], field: str = "target_classes"
) -> list[int]:
    """The places of classes that are given by name or number.

    Where any name is a number or a range, such as "10" or "20-39", a number means such a name.
    """
    names = source.listing.class_names
    numeric = (re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", name) for name in names)
    spans = {n: (int(m[1]), int(m[2] or m[1])) for n, m in enumerate(numeric) if m}
    spans = spans or {place: (place, place) for place in range(len(names))}

    def place_of_class(key: int | str) -> int:
        if isinstance(key, str):
            found = [place for place, name in enumerate(names) if name == key]
        else:
            found = [place for place, (first, last) in spans.items() if first <= key <= last]
        if len(found) != 1:
            close = difflib.get_close_matches(key, names, n=1) if isinstance(key, str) else []
            raise UserError(
                f"--config.data.{field} has {key!r}, but the classes of {source.name} are "
                f"{listed(names)}, and {'several' if found else 'none'} of them fit it."
                + (f" Did you mean {close[0]!r}?" if close else "")
            )
        return found[0]

    return sorted(set(map(place_of_class, classes)))


def held_out_classes(source: Source, config: ConfigDict) -> set[int]:
    target = set(checked_classes(source, config.target_classes))
    tuning = set(checked_classes(source, config.tuning_classes, "tuning_classes"))
    if both := [source.listing.class_names[number] for number in sorted(target & tuning)]:
        raise UserError(
            f"data.tuning_classes and data.target_classes both have {listed(both)}. "
            "Tune on other classes than the target's."
        )
    return target | tuning
