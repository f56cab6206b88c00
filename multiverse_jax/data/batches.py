"""Which examples each training step sees."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class BatchOrder:
    """A function from the step to its examples, so that resuming needs no iterator state.

    Each epoch is a new permutation. The examples left over after its last full batch sit it out.
    Given the examples' labels as `balance`, an epoch instead draws equally from each class.
    """

    examples: int
    batch_size: int
    seed: int
    balance: np.ndarray | None = None

    @property
    def steps_per_epoch(self) -> int:
        return self.examples // self.batch_size

    def rows(self, step: int) -> np.ndarray:
        epoch, batch = divmod(step, self.steps_per_epoch)
        first = batch * self.batch_size
        return _epoch_rows(self, epoch)[first : first + self.batch_size]


@functools.lru_cache(maxsize=2)
def _epoch_rows(order: BatchOrder, epoch: int) -> np.ndarray:
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    random = np.random.RandomState([order.seed, epoch])
    rows = random.permutation(order.examples).astype(np.int32)
    if order.balance is None:
        return rows
    rows = rows[np.argsort(order.balance[rows], kind="stable")]
    _, starts, sizes = np.unique(order.balance[rows], return_index=True, return_counts=True)
    # Classes take turns, and each goes round its own shuffled examples.
    draws = random.permutation(order.examples)
    classes = random.permutation(len(sizes))[draws % len(sizes)]
    return rows[starts[classes] + draws // len(sizes) % sizes[classes]]
