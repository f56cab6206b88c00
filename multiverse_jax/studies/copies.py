"""The fields that every study of copies sets, and the rows that it compares."""

from typing import NamedTuple

from ml_collections import ConfigDict

from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pooling import Outcomes

K, PENALTY, DECAY = "multiverse.copies", "multiverse.penalty", "train.weight_decay"
# For a config that has none.
USUAL_DECAY = 5e-4
EQUAL_UPDATES_NOTE = (
    "Each of k hidden copies sees one batch in k. At equal updates, the network trains k times as "
    "long, which favours it, since its other layers then get k times the updates."
)


class Row(NamedTuple):
    """One of the networks in a study: its k, and whether it was trained k times as long."""

    copies: int
    equal_updates: bool = False

    def among(self, study: Outcomes) -> Outcomes:
        """`study` must hold its unfinished trials too, since the shortest sets the usual length."""
        usual = min(map(_length, study.trials))
        return study.where({K: self.copies}).keep(
            lambda trial: (_length(trial) > usual) == self.equal_updates
        )


def _length(trial: Trial) -> int:
    return trial.values["train.steps"] or trial.values["train.epochs"]


def lengthened(base: ConfigDict, times: int) -> Overrides:
    return {"train.epochs": times * base.train.epochs, "train.steps": times * base.train.steps}


def with_copies(base: ConfigDict, copies: int) -> Overrides:
    """Copies in the head, over an embedding, which a trunk without one is given."""
    return {K: copies, "multiverse.at": ("head",), "model.embedding": base.model.embedding or 100}
