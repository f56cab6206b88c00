"""What an enrolled model remembers, so that its classes can change without the earlier images."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Enrolment:
    """Embeddings are float16 and of length 1. They serve only to set the threshold anew.

    Attributes:
        examples: A few of each class.
        labels: The class of each of `examples`.
        strangers: Empty, unless some were given.
        false_accept_rate: The one that was asked for.
        trained_classes: Those that the embedding was trained on, which are no test of it.
    """

    examples: np.ndarray
    labels: np.ndarray
    strangers: np.ndarray
    false_accept_rate: float
    trained_classes: tuple[str, ...]

    def __post_init__(self) -> None:
        # JSON gives a list back.
        object.__setattr__(self, "trained_classes", tuple(self.trained_classes))
