"""The paper's open question: do copies of the first layer make a network robust to noise?"""

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.scoring import score
from multiverse_jax.models.names import layer_names
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies.claims import NEGATIVE, Claim
from multiverse_jax.studies.copies import EQUAL_UPDATES_NOTE, K, Row, lengthened
from multiverse_jax.studies.study import COPIES_IN_TRUNK, TEST, UNTRAINED_TRUNK, Probe, Study
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pictures import SEEDS_NOTE, draw_samples
from multiverse_jax.sweeps.pooling import Outcomes, mean_and_range, points_gained

# Standard deviations of Gaussian noise, in the 255 levels of a pixel.
LEVELS = (0, 4, 8, 16, 32)
_JUDGED_AT = 16
_ROWS = (Row(1), Row(2), Row(4), Row(2, equal_updates=True), Row(4, equal_updates=True))
_MOST_IMAGES = 10_000


def first_layer_copies(base: ConfigDict, scale: str) -> list[Overrides]:
    first = {"multiverse.at": layer_names(base.model.name)[:1]}
    return [{K: k, **first, **(lengthened(base, k) if longer else {})} for k, longer in _ROWS]


def with_noise(images: np.ndarray, level: float) -> np.ndarray:
    """Every model and every level gets the same draw, which keeps their differences steady."""
    random, noisy = np.random.RandomState(0), np.empty_like(images)
    for index, image in enumerate(images):
        noisy[index] = np.rint(image + level * random.standard_normal(image.shape)).clip(0, 255)
    return noisy


def errors_under_noise(model: Model, dataset: Dataset) -> dict[str, float]:
    assert dataset.test  # The study is refused without one.
    test = dataset.test.spread(_MOST_IMAGES)
    return {
        str(level): score(model, Split(with_noise(test.images, level), test.labels)).error
        for level in LEVELS
    }


def probes(outcomes: Outcomes) -> list[Probe]:
    return [Probe(trial, "noise", errors_under_noise) for trial in outcomes.finished.trials]


def _measured(outcomes: Outcomes) -> dict[Row, Outcomes]:
    return {row: row.among(outcomes).keep(lambda t: "noise" in t.result) for row in _ROWS}


def _condition(row: Row) -> str:
    return " at equal updates" if row.equal_updates else ""


def claims(outcomes: Outcomes) -> list[Claim]:
    results = {row: group.by_seed() for row, group in _measured(outcomes).items()}
    one, found = results.pop(Row(1)), []
    for row, copied in results.items():
        clean, noisy = (points_gained(copied, one, f"noise.{n}") for n in (0, _JUDGED_AT))
        k, condition = row.copies, _condition(row)
        found += [
            Claim(
                f"{k} copies of the first layer{condition} lower the error on noisy images.",
                f"Points of error added by the copies, under noise of {_JUDGED_AT} levels",
                noisy,
                NEGATIVE,
            ),
            Claim(
                f"With {k} copies{condition}, noise adds less to the error.",
                "The same, less the points that they add without noise",
                np.subtract(noisy, clean).tolist(),
                NEGATIVE,
            ),
        ]
    return found


def tables(outcomes: Outcomes) -> list[Table]:
    header = "Error under noise of", *map(str, LEVELS), "Mean |cosine| of the copies"
    body = [
        (
            f"k = {row.copies}{_condition(row)}",
            *(mean_and_range(group.figures(f"noise.{n}"), ".1%") for n in LEVELS),
            f"{group.mean('mean_abs_cosine'):.3f}" if row.copies > 1 else MISSING,
        )
        for row, group in _measured(outcomes).items()
        if group.trials
    ]
    return [Table(header, body, EQUAL_UPDATES_NOTE)] if body else []


def pictures(outcomes: Outcomes) -> list[Picture]:
    if not (rows := {row: group for row, group in _measured(outcomes).items() if group.trials}):
        return []
    figure, axes = figures.new_figure("Standard deviation of the noise, of 255", "Error")
    for index, (row, group) in enumerate(rows.items()):
        samples = [(level, group.figures(f"noise.{level}")) for level in LEVELS]
        style = figures.series(index, label=f"k = {row.copies}{_condition(row)}")
        draw_samples(axes, samples, **style)
    axes.set(xticks=LEVELS)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes, columns=2)
    return [Picture("error", figure, f"Test images, with averaged weights. {SEEDS_NOTE}")]


STUDY = Study(
    "Copies in the first layer, against image noise",
    first_layer_copies,
    claims,
    pictures,
    tables,
    needs=(UNTRAINED_TRUNK, COPIES_IN_TRUNK, TEST),
    probes=probes,
    shows_all=True,
)
