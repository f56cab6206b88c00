"""Do copies verify unseen classes better than weight decay, PCA or a cosine softmax do?"""

import functools
from collections.abc import Iterator

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.inference.cutting import MOST_IMAGES, cut_decoded
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.scoring import Figures, assess
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies import gains
from multiverse_jax.studies.claims import Claim
from multiverse_jax.studies.copies import DECAY, EQUAL_UPDATES_NOTE, with_copies
from multiverse_jax.studies.follow_ups import tuning
from multiverse_jax.studies.follow_ups.tuning import COPIED, COSINE, PLAIN, SCALE, TUNING_CLASSES
from multiverse_jax.studies.study import Brief, Probe
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pooling import BySeed, Outcomes

CONVENTIONAL, PCA = "k = 1, untuned", "k = 1, tuned, then PCA"
_ROWS = (CONVENTIONAL, PLAIN, PCA, COSINE, *COPIED)
# PCA keeps as many dimensions as this row's embedding uses.
_MATCHED = "k = 5"


def conventional(base: ConfigDict, scale: str) -> list[Overrides]:
    return [{**with_copies(base, 1), SCALE: 0.0, DECAY: tuning.decays(base)[0], TUNING_CLASSES: ()}]


def tuned(brief: Brief) -> Iterator[Overrides]:
    """Each method's search, and once that has ended, its best setting on the real target."""
    for method in tuning.methods(brief):
        yield from (candidates := tuning.candidates(brief, method))
        if decay := tuning.best_decay(Outcomes(list(map(brief.look_up, candidates)))):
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
    return tuning.best_decay(tuning.search_of(outcomes, PLAIN if row == PCA else row))


def _trials(outcomes: Outcomes, row: str) -> Outcomes:
    trials = tuning.trials_of(outcomes, row if row in tuning.METHODS else PLAIN)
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
        gains.claim_of_gain(f"{row} verifies better than {rivals[rival]}.", rows[row], rows[rival])
        for row, rival in pairs
    ]


def tables(outcomes: Outcomes) -> list[Table]:
    rows = _results(outcomes)
    measures, reference = gains.measures_in(rows.values()), rows[CONVENTIONAL]
    header = "Network", "Decay", "Validation error", "Rank", *(gains.MEASURES[m] for m in measures)
    body = [
        (
            name,
            f"{decay:g}" if (decay := _decay(outcomes, name)) else MISSING,
            gains.mean_text(row, "validation_error", ".1%"),
            gains.mean_text(row, "effective_rank", ".0f"),
            *(
                gains.mean_text(row, measure, ".2%")
                if name == CONVENTIONAL
                else gains.gain_text(row, reference, measure)
                for measure in measures
            ),
        )
        for name, row in rows.items()
    ]
    caption = f"The first row gives accuracies. {gains.table_caption('it')} {EQUAL_UPDATES_NOTE}"
    return [Table(header, body, caption), tuning.search_table(outcomes)]


def pictures(outcomes: Outcomes) -> list[Picture]:
    rows = _results(outcomes)
    reference = rows.pop(CONVENTIONAL)
    comparisons = {name: (row, reference) for name, row in rows.items()}
    return gains.gains_pictures(comparisons, "the untuned network of one copy")
