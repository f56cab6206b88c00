"""Do copies verify unseen classes better than tuned weight decay, PCA or a cosine softmax do?"""

import functools
import math
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.inference.cutting import MOST_IMAGES, cut_decoded
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.scoring import Figures, assess
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies import transfer
from multiverse_jax.studies.claims import Claim
from multiverse_jax.studies.copies import (
    DECAY,
    EQUAL_UPDATES_NOTE,
    MEASURES,
    USUAL_DECAY,
    Row,
    claim_of_gain,
    gain_text,
    gains_pictures,
    mean_text,
    measures_in,
    table_caption,
    with_copies,
)
from multiverse_jax.studies.study import SPECTRUM, TARGET, Brief, Need, Probe, Study
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pooling import BySeed, Outcomes

SCALE, TUNING_CLASSES = "head.cosine_scale", "data.tuning_classes"
PLAIN, COSINE = "k = 1, tuned", "Cosine softmax"
COPIED = {name: row for name, row in transfer.ROWS.items() if row.copies > 1}
METHODS = (PLAIN, COSINE, *COPIED)

DECAY_FACTORS = (1, 3, 9)
_MOST_TUNING_CLASSES = 100

CLASSES_TO_SPARE = Need(
    "four classes besides the target's with two training images each: two to tune on, two to train",
    lambda config, dataset: config.data.tuning_classes or len(_paired_classes(dataset)) >= 4,
)
CONVENTIONAL, PCA = "k = 1, untuned", "k = 1, tuned, then PCA"
_ROWS = (CONVENTIONAL, PLAIN, PCA, COSINE, *COPIED)
# PCA keeps as many dimensions as this row's embedding uses.
_MATCHED = "k = 5"


# The methods, and the search for each one's weight decay.


def methods(brief: Brief) -> list[Overrides]:
    # The scale grows with the number of classes, so that the right one can still stand out.
    classes = len(brief.dataset.class_names) + len(brief.config.data.tuning_classes)
    scale = round(math.sqrt(2) * math.log(classes), 1)
    softmax = [{**row, SCALE: 0.0} for row in transfer.rows(brief.config, brief.scale)]
    return [*softmax, {**with_copies(brief.config, 1), SCALE: scale}]


def trials_of(outcomes: Outcomes, method: str) -> Outcomes:
    trials = COPIED.get(method, Row(1)).among(outcomes)
    return trials.keep(lambda trial: bool(trial.values[SCALE]) == (method == COSINE))


def decays(base: ConfigDict) -> list[float]:
    return [float(f"{(base.train.weight_decay or USUAL_DECAY) * f:.6g}") for f in DECAY_FACTORS]


def candidates(brief: Brief, method: Overrides) -> list[Overrides]:
    """With one seed whatever the study's are, so that adding seeds changes no choice."""
    classes = brief.config.data.tuning_classes or spread_classes(brief.dataset)
    return [{**method, TUNING_CLASSES: classes, DECAY: d, "seed": 0} for d in decays(brief.config)]


def spread_classes(dataset: Dataset) -> tuple[str, ...]:
    """A ninth of the training classes that can form a pair, evenly spaced."""
    usable = _paired_classes(dataset)
    count = min(max(2, round(len(usable) / 9)), _MOST_TUNING_CLASSES)
    places = (2 * np.arange(count) + 1) * len(usable) // (2 * count)
    return tuple(dataset.class_names[number] for number in usable[places])


def _paired_classes(dataset: Dataset) -> np.ndarray:
    return np.flatnonzero(np.bincount(dataset.train.labels) > 1)


def best_decay(searched: Outcomes) -> float | None:
    """Of one method's tuning trials. None while any is unfinished, or if all diverged."""
    finished = searched.finished.trials
    if not finished or any(trial.status == "unfinished" for trial in searched.trials):
        return None
    measure = measures_in([dict(enumerate(trial.result for trial in finished))])[0]
    return max(finished, key=lambda t: (t.result[measure], -t.values[DECAY])).values[DECAY]


def search_of(outcomes: Outcomes, method: str) -> Outcomes:
    return trials_of(outcomes, method).keep(lambda trial: trial.values[TUNING_CLASSES])


def search_table(outcomes: Outcomes) -> Table:
    grid, rows = outcomes.levels(DECAY), {}
    for method in METHODS:
        finished = search_of(outcomes, method).finished.trials
        rows[method] = {trial.values[DECAY]: trial.result for trial in finished}
    measure = measures_in(rows.values())[0]
    return Table(
        (f"On the tuning classes ({MEASURES[measure]})", *(f"Decay {d:g}" for d in grid)),
        [
            (method, *(f"{row[d][measure]:.2%}" if d in row else MISSING for d in grid))
            for method, row in rows.items()
        ],
    )


# The comparison of the tuned methods.


def conventional(base: ConfigDict, scale: str) -> list[Overrides]:
    return [{**with_copies(base, 1), SCALE: 0.0, DECAY: decays(base)[0], TUNING_CLASSES: ()}]


def tuned(brief: Brief) -> Iterator[Overrides]:
    """Each method's search, and once that has ended, its best setting on the real target."""
    for method in methods(brief):
        yield from (tried := candidates(brief, method))
        if decay := best_decay(Outcomes(list(map(brief.look_up, tried)))):
            yield {**method, DECAY: decay, TUNING_CLASSES: ()}


def probes(outcomes: Outcomes) -> Iterator[Probe]:
    for trial in _trials(outcomes, PLAIN).finished.trials:
        if rank := _matched_ranks(outcomes).get(trial.values["seed"]):
            yield Probe(trial, _pca_key(rank), functools.partial(_after_pca, dimensions=rank))


def _pca_key(dimensions: int) -> str:
    return f"pca_{dimensions}"


def _after_pca(model: Model, dataset: Dataset, dimensions: int) -> Figures:
    images = dataset.train.spread(MOST_IMAGES).images
    reduced = cut_decoded(model, images, min(dimensions, len(images) - 1), centred=True)
    return assess(reduced, dataset)[0]


def _decay(outcomes: Outcomes, row: str) -> float | None:
    if row == CONVENTIONAL:
        return outcomes.levels(DECAY)[0]
    return best_decay(search_of(outcomes, PLAIN if row == PCA else row))


def _trials(outcomes: Outcomes, row: str) -> Outcomes:
    trials = trials_of(outcomes, row if row in METHODS else PLAIN)
    return trials.where({TUNING_CLASSES: (), DECAY: _decay(outcomes, row)})


def _matched_ranks(outcomes: Outcomes) -> dict[int, int]:
    matched = _trials(outcomes, _MATCHED).by_seed()
    return {seed: result["effective_rank"] for seed, result in matched.items()}


def _results(outcomes: Outcomes) -> dict[str, BySeed]:
    rows = {row: _trials(outcomes, row).by_seed() for row in _ROWS}
    keys = {seed: _pca_key(rank) for seed, rank in _matched_ranks(outcomes).items()}
    rows[PCA] = {seed: r[keys[seed]] for seed, r in rows[PLAIN].items() if keys.get(seed) in r}
    return rows


def claims(outcomes: Outcomes) -> list[Claim]:
    rows = _results(outcomes)
    rivals = {
        PLAIN: "one copy with tuned weight decay",
        PCA: "one copy, centred and reduced by PCA to the same rank",
        COSINE: "a cosine softmax",
    }
    pairs = [*((row, PLAIN) for row in COPIED), (_MATCHED, PCA), (_MATCHED, COSINE)]
    return [
        claim_of_gain(f"{row} verifies better than {rivals[rival]}.", rows[row], rows[rival])
        for row, rival in pairs
    ]


def tables(outcomes: Outcomes) -> list[Table]:
    rows = _results(outcomes)
    measures, reference = measures_in(rows.values()), rows[CONVENTIONAL]
    header = "Network", "Decay", "Validation error", "Rank", *(MEASURES[m] for m in measures)
    body = [
        (
            name,
            f"{decay:g}" if (decay := _decay(outcomes, name)) else MISSING,
            mean_text(row, "validation_error", ".1%"),
            mean_text(row, "effective_rank", ".0f"),
            *(
                mean_text(row, measure, ".2%")
                if name == CONVENTIONAL
                else gain_text(row, reference, measure)
                for measure in measures
            ),
        )
        for name, row in rows.items()
    ]
    caption = f"The first row gives accuracies. {table_caption('it')} {EQUAL_UPDATES_NOTE}"
    return [Table(header, body, caption), search_table(outcomes)]


def pictures(outcomes: Outcomes) -> list[Picture]:
    rows = _results(outcomes)
    reference = rows.pop(CONVENTIONAL)
    comparisons = {name: (row, reference) for name, row in rows.items()}
    return gains_pictures(comparisons, "the untuned network of one copy")


STUDY = Study(
    "Copies against simpler ways to a good embedding",
    conventional,
    claims,
    pictures,
    tables,
    needs=(*SPECTRUM, TARGET, CLASSES_TO_SPARE),
    sequel=tuned,
    probes=probes,
    shows_all=True,
)
