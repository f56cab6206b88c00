"""The methods that `controls` compares, and the search for each one's weight decay."""

import math

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.reporting.page import MISSING, Table
from multiverse_jax.studies.copies import DECAY, USUAL_DECAY, Row, with_copies
from multiverse_jax.studies.gains import MEASURES, measures_in
from multiverse_jax.studies.littwin_wolf import transfer
from multiverse_jax.studies.needs import Need
from multiverse_jax.studies.study import Brief
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pooling import Outcomes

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
