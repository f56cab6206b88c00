"""Littwin and Wolf on the embedding and the head: what k, λ and weight decay do to them."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.evaluation.rademacher import trained_head_complexity
from multiverse_jax.evaluation.spectra import fisher_spectrum
from multiverse_jax.inference.model import Model
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import Picture
from multiverse_jax.studies.claims import NEGATIVE, POSITIVE, Claim, within
from multiverse_jax.studies.copies import DECAY, PENALTY, USUAL_DECAY, K, with_copies
from multiverse_jax.studies.study import SPECTRUM, Probe, Study
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pictures import SEEDS_NOTE, draw_curve
from multiverse_jax.sweeps.pooling import Outcomes

# By scale.
COPIES = {
    "laptop": (1, 3, 5, 10, 15),
    "workstation": (1, 3, 5, 10, 15),
    "paper": (1, 2, 3, 5, 7, 10, 15),
}
# A change of rank, in percent, that still counts as stable.
STABLE_WITHIN_PERCENT = 10
_COPIES_FOR_REGULARISATION = 5
_RANKS = {"effective_rank": "as it is", "centred_effective_rank": "centred"}
_COMPLEXITY, _DIRECTIONS = "rademacher.estimate", "fisher.directions"
_MOST_IMAGES_FOR_COMPLEXITY = 2000


def over_copies(base: ConfigDict, scale: str) -> list[Overrides]:
    return [with_copies(base, copies) for copies in COPIES[scale]]


def over_regularisation(base: ConfigDict, scale: str) -> list[Overrides]:
    """Weight decay varies at k = 1 too, to show what it does without any copies."""
    penalty = base.multiverse.penalty or SCHEMA[PENALTY].default
    decay = base.train.weight_decay or USUAL_DECAY
    copied = {**with_copies(base, _COPIES_FOR_REGULARISATION), PENALTY: penalty, DECAY: decay}
    return [
        *({**copied, PENALTY: penalty * factor} for factor in (0.25, 1, 4)),
        *({**copied, K: k, DECAY: decay * f} for k in (copied[K], 1) for f in (0, 1, 4)),
    ]


def _change(outcomes: Outcomes, field: str, first: int, last: int) -> list[float]:
    """For each seed, the percent change of rank between two of a field's levels, by position."""
    before, after = (outcomes.levels(field)[index] for index in (first, last))

    def change(seed: Outcomes) -> float:
        old, new = (seed.where({field: level}).mean("effective_rank") for level in (before, after))
        return 100 * (new - old) / max(old, 1)

    return outcomes.keep(lambda trial: trial.values[field] in (before, after)).per_seed(change)


def claims_on_copies(outcomes: Outcomes) -> list[Claim]:
    *_, before_last, last = outcomes.levels(K)
    return [
        Claim(
            "Copies lower the rank of the embedding.",
            f"Percent change of effective rank from k = 1 to {last}",
            _change(outcomes, K, 0, -1),
            NEGATIVE,
        ),
        Claim(
            "The rank settles once k is large.",
            f"Percent change of effective rank from k = {before_last} to {last}",
            _change(outcomes, K, -2, -1),
            within(STABLE_WITHIN_PERCENT),
        ),
        _complexity_claim(outcomes),
        _fisher_claim(outcomes),
    ]


def _series_of(outcomes: Outcomes, held: str) -> Outcomes:
    """The trials with copies in which the field `held` has its middle value."""
    copied = outcomes.where({K: _COPIES_FOR_REGULARISATION})
    levels = [trial.values[held] for trial in copied.trials]
    return copied.where({held: max(levels, key=levels.count)}) if levels else copied


def claims_on_regularisation(outcomes: Outcomes) -> list[Claim]:
    penalties, decays = _series_of(outcomes, DECAY), _series_of(outcomes, PENALTY)

    def span(series: Outcomes, field: str) -> str:
        return f"from {series.levels(field)[0]:g} to {series.levels(field)[-1]:g}"

    return [
        Claim(
            "The rank does not depend on λ.",
            f"Percent change of effective rank as λ goes {span(penalties, PENALTY)}",
            _change(penalties, PENALTY, 0, -1),
            within(STABLE_WITHIN_PERCENT),
        ),
        Claim(
            "Weight decay brings the rank down.",
            f"Percent change of effective rank as weight decay goes {span(decays, DECAY)}",
            _change(decays, DECAY, 0, -1),
            NEGATIVE,
        ),
    ]


def pictures_of_copies(outcomes: Outcomes) -> list[Picture]:
    by_copies = outcomes.split(K)
    spectra, axes = figures.new_figure("Eigenvalue, by rank", "Share of the trace")
    for index, (copies, group) in enumerate(by_copies.items()):
        files = (trial.folder.evaluation_file for trial in group.trials)
        if not (file := next(filter(Path.exists, files), None)):
            continue
        with np.load(file) as saved:
            shares = saved["spectrum"] / max(saved["spectrum"].sum(), 1e-30)
        style = figures.series(index, label=f"k = {copies}", markevery=0.2)
        axes.semilogy(np.arange(1, len(shares) + 1), np.maximum(shares, 1e-10), **style)
    figures.add_legend(axes, 4)

    ranks, axes = figures.new_figure("Copies, k", "Effective rank")
    for index, (name, label) in enumerate(_RANKS.items()):
        draw_curve(axes, by_copies, name, **figures.series(index, label=label))
    axes.set(xticks=list(by_copies), ylim=(0, None))
    figures.add_legend(axes)
    return [
        Picture(
            "spectra", spectra, "The spectrum of the embedding on validation images; one seed."
        ),
        Picture("copies", ranks, f"Eigenvalues that hold 99.9% of the trace. {SEEDS_NOTE}"),
        *_fisher_pictures(outcomes),
        *_complexity_pictures(outcomes),
    ]


def pictures_of_regularisation(outcomes: Outcomes) -> list[Picture]:
    copied = f"k = {_COPIES_FOR_REGULARISATION}"
    panels = {
        ("penalty", PENALTY, "Penalty, λ"): {copied: _series_of(outcomes, DECAY)},
        ("decay", DECAY, "Weight decay"): {
            copied: _series_of(outcomes, PENALTY),
            "k = 1": outcomes.where({K: 1}),
        },
    }
    pictures = []
    for (name, field, title), curves in panels.items():
        figure, axes = figures.new_figure(title, "Effective rank")
        for index, (label, series) in enumerate(curves.items()):
            style = figures.series(index, label=label)
            draw_curve(axes, series.split(field), "effective_rank", **style)
        if axes.containers:
            axes.set(ylim=(0, None))
            axes.locator_params("x", nbins=5)
            figures.add_legend(axes)
            pictures.append(Picture(name, figure, SEEDS_NOTE))
    return pictures


# What is measured on each trained model.


def probes(outcomes: Outcomes) -> list[Probe]:
    measures = {"rademacher": measure_complexity, "fisher": measure_fisher}
    return [Probe(trial, *each) for trial in outcomes.finished.trials for each in measures.items()]


def _per_measured_seed(
    outcomes: Outcomes, measured: Outcomes, statistic: Callable[[Outcomes], float]
) -> list[float]:
    """For each seed whose trials are all among `measured`."""
    lacking = {trial.values["seed"] for trial in outcomes.trials if trial not in measured.trials}
    return measured.keep(lambda trial: trial.values["seed"] not in lacking).per_seed(statistic)


def measure_complexity(model: Model, dataset: Dataset) -> dict[str, float]:
    embeddings = model.embed_decoded(dataset.train.spread(_MOST_IMAGES_FOR_COMPLEXITY).images)
    return dataclasses.asdict(trained_head_complexity(embeddings, model.params["head"]["kernel"]))


def _with_complexity(outcomes: Outcomes) -> Outcomes:
    """A dead embedding has a complexity of 0, and so no logarithm."""
    return outcomes.keep(lambda trial: trial.result.get("rademacher", {}).get("estimate", 0) > 0)


def _complexity_claim(outcomes: Outcomes) -> Claim:
    def exponent(seed: Outcomes) -> float:
        copies = [trial.values[K] for trial in seed.trials]
        return np.polyfit(np.log(copies), np.log(seed.figures(_COMPLEXITY)), 1)[0]

    return Claim(
        "The complexity of the trained head falls as 1/√k.",
        "Exponent of k in its Rademacher complexity, measured on training images",
        _per_measured_seed(outcomes, _with_complexity(outcomes), exponent),
        within(0.1, centre=-0.5),
    )


def _complexity_pictures(outcomes: Outcomes) -> list[Picture]:
    if not (by_copies := _with_complexity(outcomes).split(K)):
        return []
    figure, axes = figures.new_figure("Copies, k", "Rademacher complexity")
    draw_curve(axes, by_copies, _COMPLEXITY, **figures.series(0, label="measured"))
    fewest = min(by_copies)
    counts = np.linspace(fewest, max(by_copies))
    claimed = by_copies[fewest].mean(_COMPLEXITY) * np.sqrt(fewest / counts)
    axes.plot(counts, claimed, label="1/√k", **figures.GUIDE)
    axes.set(xticks=list(by_copies), ylim=(0, None))
    figures.add_legend(axes)
    caption = f"Of linear heads as long as the trained one, on its embedding. {SEEDS_NOTE}"
    return [Picture("complexity", figure, caption)]


def measure_fisher(model: Model, dataset: Dataset) -> dict[str, Any]:
    assert dataset.validation  # The study is refused without one.
    labels = dataset.validation.labels
    scores = fisher_spectrum(model.embed_decoded(dataset.validation.images), labels).tolist()
    directions = discriminative_directions(scores, len(labels), len(np.unique(labels)))
    return {"spectrum": scores, "directions": directions}


def discriminative_directions(scores: Sequence[float], images: int, classes: int) -> float | None:
    """Counts each direction by the share of its variance that lies between classes.

    That share is γ / (1 + γ) for a Fisher score γ, and the sum is Pillai's trace: the R² of the
    classes − 1 contrasts between classes, regressed on the embedding. It is adjusted as any R² is,
    or directions of mere noise would count and favour a higher rank. It is None if the images are
    too few to show how every direction varies within classes.

    >>> round(discriminative_directions([1e9, 1, 0], images=10**6, classes=3), 3)
    1.5
    """
    if len(scores) >= images - classes:
        return None
    unexplained = classes - 1 - sum(score / (1 + score) for score in scores)
    return float(classes - 1 - unexplained * (images - 1) / (images - 1 - len(scores)))


def _with_directions(outcomes: Outcomes) -> Outcomes:
    return outcomes.keep(lambda trial: trial.result.get("fisher", {}).get("directions") is not None)


def _fisher_claim(outcomes: Outcomes) -> Claim:
    """The paper says this of multiverse networks as such, so every k above 1 counts alike."""

    def gain(seed: Outcomes) -> float:
        copied = seed.keep(lambda trial: trial.values[K] > 1)
        return copied.mean(_DIRECTIONS) - seed.where({K: 1}).mean(_DIRECTIONS)

    return Claim(
        "Copies give the embedding more discriminative directions.",
        "Directions gained over k = 1, as a mean over the other k, on validation images",
        _per_measured_seed(outcomes, _with_directions(outcomes), gain),
        POSITIVE,
    )


def _fisher_pictures(outcomes: Outcomes) -> list[Picture]:
    if not (by_copies := _with_directions(outcomes).split(K)):
        return []
    spectra, axes = figures.new_figure("Direction, by rank", "Fisher score")
    for index, (copies, group) in enumerate(by_copies.items()):
        seeds = [trial.result["fisher"]["spectrum"] for trial in group.trials]
        scores = np.array([np.mean(each) for each in itertools.zip_longest(*seeds, fillvalue=0)])
        style = figures.series(index, label=f"k = {copies}", markevery=0.2)
        axes.plot(np.flatnonzero(scores) + 1, scores[scores > 0], **style)
    figures.log_axis(axes.yaxis)
    axes.locator_params("x", integer=True)
    figures.add_legend(axes, 4)

    counts, axes = figures.new_figure("Copies, k", "Discriminative directions")
    draw_curve(axes, by_copies, _DIRECTIONS, **figures.series(0))
    axes.set(xticks=list(by_copies))
    return [
        Picture(
            "fisher",
            spectra,
            "Variance between classes over variance within them, on validation images. "
            "Lines are means over seeds, and zeros are left out.",
        ),
        Picture(
            "directions",
            counts,
            "Each direction counts by the share of its variance that lies between classes, "
            f"beyond what chance gives. {SEEDS_NOTE}",
        ),
    ]


STUDIES = {
    "rank": Study(
        "Rank and complexity against k (Fig. 2, Sections IV and VII)",
        over_copies,
        claims_on_copies,
        pictures_of_copies,
        needs=SPECTRUM,
        probes=probes,
    ),
    "regularisation": Study(
        "Rank against λ and weight decay (Sections V and VII)",
        over_regularisation,
        claims_on_regularisation,
        pictures_of_regularisation,
        needs=SPECTRUM,
    ),
}
