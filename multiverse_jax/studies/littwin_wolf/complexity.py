"""Does the complexity of a trained head fall as 1/√k, as its bound does at fixed norms?"""

import dataclasses

import numpy as np

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.evaluation.rademacher import trained_head_complexity
from multiverse_jax.inference.model import Model
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import Picture
from multiverse_jax.studies.claims import Claim, within
from multiverse_jax.studies.copies import K
from multiverse_jax.studies.study import Probe
from multiverse_jax.sweeps.curves import SEEDS_NOTE, draw_curve
from multiverse_jax.sweeps.pooling import Outcomes

_KEY = "rademacher"
_ESTIMATE = f"{_KEY}.estimate"
_MOST_IMAGES = 2000


def measure(model: Model, dataset: Dataset) -> dict[str, float]:
    embeddings = model.embed_decoded(dataset.train.spread(_MOST_IMAGES).images)
    return dataclasses.asdict(trained_head_complexity(embeddings, model.params["head"]["kernel"]))


def probes(outcomes: Outcomes) -> list[Probe]:
    return [Probe(trial, _KEY, measure) for trial in outcomes.finished.trials]


def _measured(outcomes: Outcomes) -> Outcomes:
    """A dead embedding has a complexity of 0, and so no logarithm."""
    return outcomes.keep(lambda trial: _KEY in trial.result and trial.result[_KEY]["estimate"] > 0)


def claim(outcomes: Outcomes) -> Claim:
    def exponent(seed: Outcomes) -> float:
        copies = [trial.values[K] for trial in seed.trials]
        return np.polyfit(np.log(copies), np.log(seed.figures(_ESTIMATE)), 1)[0]

    whole = [n for n, seed in outcomes.split("seed").items() if _measured(seed) == seed]
    return Claim(
        "The complexity of the trained head falls as 1/√k.",
        "Exponent of k in its Rademacher complexity, measured on training images",
        outcomes.keep(lambda trial: trial.values["seed"] in whole).per_seed(exponent),
        within(0.1, centre=-0.5),
    )


def pictures(outcomes: Outcomes) -> list[Picture]:
    if not (by_copies := _measured(outcomes).split(K)):
        return []
    figure, axes = figures.new_figure("Copies, k", "Rademacher complexity")
    draw_curve(axes, by_copies, _ESTIMATE, **figures.series(0, label="measured"))
    fewest = min(by_copies)
    counts = np.linspace(fewest, max(by_copies))
    claimed = by_copies[fewest].mean(_ESTIMATE) * np.sqrt(fewest / counts)
    axes.plot(counts, claimed, label="1/√k", **figures.GUIDE)
    axes.set(xticks=list(by_copies), ylim=(0, None))
    figures.add_legend(axes)
    caption = f"Of linear heads as long as the trained one, on its embedding. {SEEDS_NOTE}"
    return [Picture("complexity", figure, caption)]
