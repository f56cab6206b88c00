"""What classes are called in a run's figures."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

from multiverse_jax.reporting.lettering import drawable, literal
from multiverse_jax.reporting.page import Table

_WIDEST = 13


@dataclasses.dataclass(frozen=True)
class ClassLabels:
    """A figure falls back on #N, a class's place in `names`, where its name would not identify it.

    >>> labels = ClassLabels(["ant", "a long name, 1, of a kind", "a long name, 2, of a kind", ""])
    >>> [label.split()[0] for label in labels.in_figure(range(4)).values()]
    ['ant', '#1', '#2', '#3']
    """

    names: Sequence[str]

    def in_figure(self, classes: Iterable[int]) -> dict[int, str]:
        labels = {index: self._short(index, _WIDEST) for index in classes}
        uses = collections.Counter(labels.values())
        for index, label in labels.items():
            if not label or uses[label] > 1:
                number = f"#{index} "
                labels[index] = (number + self._short(index, _WIDEST - len(number))).strip()
        return labels

    def key(self, classes: Iterable[int]) -> Table:
        """The whole names of those of `classes` that a figure cannot show whole."""
        rows = [
            (f"#{index}", self.names[index])
            for index in sorted(set(classes))
            if self.in_figure([index])[index] != self.names[index].replace("$", r"\$")
        ]
        return Table(("Number", "Class"), rows)

    def _short(self, index: int, widest: int) -> str:
        return literal(self.names[index], widest) if drawable(self.names[index]) else ""
