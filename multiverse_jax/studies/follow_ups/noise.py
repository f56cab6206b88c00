"""The paper's open question: do copies of the first layer make a network robust to noise?"""

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.scoring import score
from multiverse_jax.models import TRUNKS
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies.claims import NEGATIVE, Claim
from multiverse_jax.studies.copies import K
from multiverse_jax.studies.study import Probe
from multiverse_jax.sweeps.curves import SEEDS_NOTE, draw_samples
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pooling import Outcomes, mean_and_range, points_gained

# Standard deviations of Gaussian noise, in the 255 levels of a pixel.
LEVELS = (0, 4, 8, 16, 32)
_JUDGED_AT = 16
_COPIES = (1, 2, 4)
_MOST_IMAGES = 10_000


def first_layer_copies(base: ConfigDict, scale: str) -> list[Overrides]:
    return [{K: k, "multiverse.at": TRUNKS[base.model.name].layer_names[:1]} for k in _COPIES]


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


def _measured(outcomes: Outcomes) -> Outcomes:
    return outcomes.keep(lambda trial: "noise" in trial.result)


def claims(outcomes: Outcomes) -> list[Claim]:
    one, *others = (_measured(outcomes).where({K: k}).by_seed() for k in _COPIES)
    found = []
    for k, copied in zip(_COPIES[1:], others, strict=True):
        clean, noisy = (points_gained(copied, one, f"noise.{n}") for n in (0, _JUDGED_AT))
        found += [
            Claim(
                f"{k} copies of the first layer lower the error on noisy images.",
                f"Points of error added by the copies, under noise of {_JUDGED_AT} levels",
                noisy,
                NEGATIVE,
            ),
            Claim(
                f"With {k} copies, noise adds less to the error.",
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
            f"k = {k}",
            *(mean_and_range(group.figures(f"noise.{n}"), ".1%") for n in LEVELS),
            f"{group.mean('mean_abs_cosine'):.3f}" if k > 1 else MISSING,
        )
        for k, group in _measured(outcomes).split(K).items()
    ]
    return [Table(header, body)] if body else []


def pictures(outcomes: Outcomes) -> list[Picture]:
    if not (by_copies := _measured(outcomes).split(K)):
        return []
    figure, axes = figures.new_figure("Standard deviation of the noise, of 255", "Error")
    for index, (k, group) in enumerate(by_copies.items()):
        samples = [(level, group.figures(f"noise.{level}")) for level in LEVELS]
        draw_samples(axes, samples, **figures.series(index, label=f"k = {k}"))
    axes.set(xticks=LEVELS)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes)
    return [Picture("error", figure, f"Test images, with averaged weights. {SEEDS_NOTE}")]
