"""What Eigen et al. claim, as quantities that the trials measure."""

from collections.abc import Callable

import numpy as np

from multiverse_jax.reporting.page import MISSING, Table
from multiverse_jax.studies.claims import NEGATIVE, POSITIVE, Claim, within
from multiverse_jax.studies.eigen.designs import by_shape, by_size, nets, tying
from multiverse_jax.sweeps.folder import Trial
from multiverse_jax.sweeps.pooling import Outcomes, mean_and_range

ERRORS = {"test_error": "test error", "train_error": "training error"}
TABLE_1 = {"cifar10": "16.0%", "svhn": "3.1%"}
# How far apart two errors may be, as a share of their mean, and still be "about the same".
SAME_WITHIN_PERCENT = 5


def _value(trial: Trial, name: str) -> float:
    return trial.values[name] if name in trial.values else trial.result[name]


def _per_doubling(error: str, of: str, holding: str) -> Callable[[Outcomes], float]:
    """Points of error for each doubling of one quantity, by regression on it and on another."""

    def slope(seed: Outcomes) -> float:
        sizes = np.log2([[_value(trial, of), _value(trial, holding), 2] for trial in seed.trials])
        return 100 * np.linalg.lstsq(sizes, seed.figures(error))[0][0]

    return slope


def size_helps(outcomes: Outcomes) -> list[Claim]:
    return [
        Claim(
            f"More {size} lower the training error.",
            f"Points of training error for each doubling of the {size}, over the whole grid",
            outcomes.per_seed(_per_doubling("train_error", f"model.{size}", f"model.{other}")),
            NEGATIVE,
        )
        for size, other in (("maps", "layers"), ("layers", "maps"))
    ]


def table_1(outcomes: Outcomes) -> list[Table]:
    shape, largest = max(nets(outcomes).items(), key=lambda net: net[1].mean("num_params"))
    row = (
        f"M = {shape.maps}, L = {shape.layers}, {'tied' if shape.tied else 'untied'}",
        f"{largest.mean('num_params'):,.0f}",
        mean_and_range(largest.figures("test_error"), ".2%"),
        TABLE_1.get(largest.levels("data.name")[0], MISSING),
    )
    return [Table(("Largest net", "Parameters", "Test error", "The paper's largest"), [row])]


def tied_layers_help(outcomes: Outcomes) -> list[Claim]:
    return [
        Claim(
            f"More layers alone lower the {title}.",
            f"Points of {title} for each doubling of the layers, in tied nets",
            tying(outcomes, True).per_seed(_per_doubling(error, "model.layers", "model.maps")),
            NEGATIVE,
        )
        for error, title in ERRORS.items()
    ]


def layers_help(outcomes: Outcomes) -> list[Claim]:
    untied = Claim(
        "A budget of parameters is better spent on more layers.",
        "Points of test error for each doubling of the layers, in untied nets of equal size",
        tying(outcomes, False).per_seed(_per_doubling("test_error", "model.layers", "num_params")),
        NEGATIVE,
    )
    return [*tied_layers_help(outcomes), untied]


def parameters_help(outcomes: Outcomes) -> list[Claim]:
    def gap(error: str) -> Callable[[Outcomes], float]:
        return lambda seed: (
            100 * np.mean([u.mean(error) - t.mean(error) for t, u in by_shape(seed)])
        )

    return [
        Claim(
            f"More parameters alone lower the {title}.",
            f"Points of {title}, untied minus tied, at equal maps and layers",
            outcomes.per_seed(gap(error)),
            NEGATIVE,
        )
        for error, title in ERRORS.items()
    ]


def maps_do_not_matter(outcomes: Outcomes) -> list[Claim]:
    def gap(seed: Outcomes) -> float:
        tied, untied = np.mean([[n.mean("test_error") for n in pair] for pair in by_size(seed)], 0)
        return 200 * (tied - untied) / (tied + untied) if tied != untied else 0.0

    return [
        Claim(
            "At equal parameters and layers, the number of maps hardly matters.",
            "Test error, tied (more maps) minus untied, in percent of their mean",
            outcomes.per_seed(gap),
            within(SAME_WITHIN_PERCENT),
        )
    ]


def identity_helps(outcomes: Outcomes) -> list[Claim]:
    depth = max(outcomes.levels("model.layers"))
    deepest = outcomes.where({"model.layers": depth})

    def error(seed: Outcomes, init: str) -> float:
        # Divergence is the very trouble in question, so it counts, as all images wrong.
        trials = seed.where({"model.stack_init": init}).trials
        return float(np.mean([trial.result.get("train_error", 1.0) for trial in trials]))

    ended = [
        seed
        for seed in deepest.split("seed").values()
        if all(trial.status != "unfinished" for trial in seed.trials)
        # Where no net learnt, the initialisation was not the trouble.
        and seed.finished.trials
    ]
    return [
        Claim(
            "Deep nets learn from the identity, and have trouble from a Gaussian.",
            f"Points of training error, Gaussian minus identity, at {depth} layers",
            [100 * (error(seed, "gaussian") - error(seed, "identity")) for seed in ended],
            POSITIVE,
        )
    ]
