"""Which examples each training step sees."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True)
class BatchOrder:
    """A function from the step to its examples, so that resuming needs no iterator state.

    Each epoch is a new permutation. The examples left over after its last full batch sit it out.
    """

    examples: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return self.examples // self.batch_size

    def rows(self, step: int) -> np.ndarray:
        epoch, batch = divmod(step, self.steps_per_epoch)
        first = batch * self.batch_size
        return _permutation(self.seed, epoch, self.examples)[first : first + self.batch_size]


@functools.lru_cache(maxsize=2)
def _permutation(seed: int, epoch: int, examples: int) -> np.ndarray:
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    return np.random.RandomState([seed, epoch]).permutation(examples).astype(np.int32)
