"""What the loop knows beside the train state, all of which a checkpoint keeps."""

import dataclasses

from multiverse_jax.models.classifier import Variables
from multiverse_jax.training.state import TrainState


@dataclasses.dataclass
class Progress:
    """Plain numbers, stored as JSON.

    Attributes:
        step: Steps whose metrics have been counted.
        seconds: Time in the loop, over all resumptions, compilation aside.
        best_step: Where validation was best; 0 before the first.
        best_error: The validation error there. `best_loss` breaks ties.
        unlogged_steps: Steps since the last line of metrics.
        unlogged_sums: Their metrics, summed.
    """

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_error: float = float("inf")
    best_loss: float = float("inf")
    unlogged_steps: int = 0
    unlogged_sums: dict[str, float] = dataclasses.field(default_factory=dict)

    def count(self, metrics: dict[str, float]) -> None:
        self.step += 1
        self.unlogged_steps += 1
        for name, value in metrics.items():
            self.unlogged_sums[name] = self.unlogged_sums.get(name, 0.0) + value

    def take_means(self) -> dict[str, float]:
        means = {name: total / self.unlogged_steps for name, total in self.unlogged_sums.items()}
        self.unlogged_steps, self.unlogged_sums = 0, {}
        return means


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A run at one step, in host memory. The best weights so far travel with it."""

    state: TrainState
    best: Variables
    progress: Progress
