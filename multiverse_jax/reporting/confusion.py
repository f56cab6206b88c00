"""Which classes are taken for which. No array has a cell for every pair of many classes."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Confusion:
    labels: np.ndarray
    predictions: np.ndarray
    num_classes: int

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.num_classes)

    @functools.cached_property
    def mistakes(self) -> np.ndarray:
        """Rows of (true class, predicted class, images), the commonest first."""
        wrong = self.labels != self.predictions
        codes = self.labels[wrong].astype(np.int64) * self.num_classes + self.predictions[wrong]
        codes, counts = np.unique(codes, return_counts=True)
        rows = np.column_stack([*np.divmod(codes, self.num_classes), counts])
        return rows[np.argsort(-counts, kind="stable")]

    def most_confused(self, most: int) -> list[int]:
        """The classes of the commonest mistakes, each next to the class that it is taken for."""
        chosen: dict[int, None] = {}
        for pair in self.mistakes[:, :2]:
            wider = chosen | dict.fromkeys(pair.tolist())
            if len(wider) > most:
                break
            chosen = wider
        return list(chosen)

    def among(self, classes: list[int]) -> np.ndarray:
        """Counts by true and predicted class, for these classes only."""
        cell_of = np.full(self.num_classes, len(classes))
        cell_of[classes] = np.arange(len(classes))
        return self._counts(cell_of)[: len(classes), : len(classes)]

    def in_blocks(self, block: int) -> np.ndarray:
        """Counts with `block` neighbouring classes to a cell."""
        return self._counts(np.arange(self.num_classes) // block)

    def _counts(self, cell_of: np.ndarray) -> np.ndarray:
        side = cell_of.max() + 1
        cells = cell_of[self.labels] * side + cell_of[self.predictions]
        return np.bincount(cells, minlength=side * side).reshape(side, side)
