"""What all studies of copies share: the fields that they set, their rows, and their gains."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import MISSING, Picture
from multiverse_jax.studies.claims import POSITIVE, Claim, interval, mean_and_interval
from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pooling import BySeed, Outcomes, points_gained

K, PENALTY, DECAY = "multiverse.copies", "multiverse.penalty", "train.weight_decay"
# For a config that has none.
USUAL_DECAY = 5e-4
EQUAL_UPDATES_NOTE = (
    "Each of k hidden copies sees one batch in k. At equal updates, the network trains k times as "
    "long, which favours it, since its other layers then get k times the updates."
)
# The least noisy come first. Large targets lack those over all pairs.
MEASURES = {
    "transfer_all_pairs_accuracy": "Cosine, all pairs",
    "transfer_accuracy": "Cosine, listed pairs",
    "transfer_joint_bayesian_all_pairs_accuracy": "Joint Bayesian, all pairs",
    "transfer_joint_bayesian_accuracy": "Joint Bayesian, listed pairs",
}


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


def measures_in(rows: Iterable[BySeed]) -> list[str]:
    """Those that every result has. The first is the one to judge by."""
    results = [result for row in rows for result in row.values()]
    return [name for name in MEASURES if all(name in result for result in results)]


def claim_of_gain(statement: str, row: BySeed, reference: BySeed) -> Claim:
    measure = measures_in([row, reference])[0]
    quantity = f"Points of accuracy gained ({MEASURES[measure]})"
    return Claim(statement, quantity, points_gained(row, reference, measure), POSITIVE)


def mean_text(row: BySeed, name: str, form: str) -> str:
    return format(np.mean([result[name] for result in row.values()]), form) if row else MISSING


def gain_text(row: BySeed, reference: BySeed, measure: str) -> str:
    gains = points_gained(row, reference, measure)
    return mean_and_interval(gains) if gains else MISSING


def table_caption(reference: str) -> str:
    return (
        f"Signed figures are points of accuracy gained over {reference} with the same seed, with "
        "95% intervals over seeds. The rest are means over seeds."
    )


def gains_pictures(comparisons: Mapping[str, tuple[BySeed, BySeed]], over: str) -> list[Picture]:
    """A line for each (row, reference) that has a seed in common."""
    shown = {label: pair for label, pair in comparisons.items() if pair[0].keys() & pair[1].keys()}
    if not shown:
        return []
    measures = measures_in(row for pair in shown.values() for row in pair)
    measures = [name for name in measures if "all_pairs" in name] or measures
    figure, axes = figures.new_figure("Points of accuracy gained", size=(6.0, figures.PANEL[1]))
    for index, measure in enumerate(measures):
        samples = [points_gained(*pair, measure) for pair in shown.values()]
        means = np.array(list(map(np.mean, samples)))
        highs = np.array([(interval(each) or each)[-1] for each in samples])
        places = np.arange(len(shown)) + 0.25 * (index - (len(measures) - 1) / 2)
        style = figures.series(index, linestyle="none", label=MEASURES[measure])
        axes.errorbar(means, places, xerr=np.abs(highs - means), capsize=2, **style)
    axes.axvline(0, **figures.GUIDE)
    axes.set_yticks(range(len(shown)), list(shown))
    axes.set_ylim(len(shown) - 0.5, -0.5)
    figures.add_legend(axes)
    caption = f"Against {over} with the same seed. Bars are 95% intervals over seeds."
    return [Picture("gains", figure, caption)]
