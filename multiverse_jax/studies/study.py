"""What a study is: a list of configs, and what to make of their results."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.inference.model import Model
from multiverse_jax.reporting.page import Picture, Table
from multiverse_jax.studies.claims import Claim
from multiverse_jax.studies.needs import Need
from multiverse_jax.sweeps import Trial

Overrides = Mapping[str, Any]
# The results of one network, for each seed.
BySeed = Mapping[int, Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Some trials of a study, with every seed."""

    trials: Sequence[Trial]

    def where(self, values: Overrides) -> "Outcomes":
        return self.keep(lambda t: all(t.values[name] == v for name, v in values.items()))

    def keep(self, condition: Callable[[Trial], bool]) -> "Outcomes":
        return Outcomes([trial for trial in self.trials if condition(trial)])

    @property
    def finished(self) -> "Outcomes":
        return self.keep(lambda trial: trial.status == "finished")

    def levels(self, field: str) -> list[Any]:
        return sorted({trial.values[field] for trial in self.trials})

    def split(self, field: str) -> dict[Any, "Outcomes"]:
        return {level: self.where({field: level}) for level in self.levels(field)}

    def figures(self, name: str) -> list[float]:
        return [_figure(trial.result, name) for trial in self.trials]

    def by_seed(self) -> BySeed:
        """The finished ones, of trials that differ only in their seed."""
        return {trial.values["seed"]: trial.result for trial in self.finished.trials}

    def mean(self, name: str) -> float:
        return float(np.mean(self.figures(name)))

    def per_seed(self, statistic: Callable[["Outcomes"], float]) -> list[float]:
        """For each seed whose trials all finished, so that every sample compares the same nets."""
        seeds = self.split("seed").values()
        # Rounded, or the sign of a slope through equal errors would decide a verdict.
        return [round(float(statistic(seed)), 9) for seed in seeds if seed.finished == seed]


@dataclasses.dataclass(frozen=True)
class Brief:
    """What a study knows when it asks for more trials of one seed.

    Attributes:
        look_up: The trial with these overrides, as far as it has come.
    """

    config: ConfigDict
    scale: str
    dataset: Dataset
    look_up: Callable[[Overrides], Trial]


@dataclasses.dataclass(frozen=True)
class Probe:
    """A measurement of a trial's model, which joins the trial's result under `key`."""

    trial: Trial
    key: str
    measure: Callable[[Model, Dataset], Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Study:
    """A named list of trials, and the claims, figures and tables made from their results.

    Attributes:
        design: From the base config and the scale ("laptop" or "paper"), one seed's trials.
        claims: Gets all trials.
        pictures: Gets the finished ones, if there are any. So does `tables`.
        needs: What the config and its data must have, which is checked before anything runs.
        sequel: Further trials, which depend on the data or on results. It is asked again when
            those that it looked up have ended.
        probes: What to measure once training is over.
        shows_all: Whether `pictures` and `tables` get all trials, as `claims` does.
    """

    title: str
    design: Callable[[ConfigDict, str], Iterable[Overrides]]
    claims: Callable[[Outcomes], list[Claim]]
    pictures: Callable[[Outcomes], list[Picture]]
    tables: Callable[[Outcomes], list[Table]] = lambda outcomes: []
    needs: Sequence[Need] = ()
    sequel: Callable[[Brief], Iterable[Overrides]] = lambda brief: ()
    probes: Callable[[Outcomes], Iterable[Probe]] = lambda outcomes: ()
    shows_all: bool = False


def points_gained(row: BySeed, reference: BySeed, name: str) -> list[float]:
    """For each seed that both have, the points by which a fraction exceeds the reference's.

    >>> points_gained({0: {"a": {"b": 0.5}}, 1: {}}, {0: {"a": {"b": 0.25}}}, "a.b")
    [25.0]
    """
    seeds = sorted(row.keys() & reference.keys())
    return [100 * (_figure(row[seed], name) - _figure(reference[seed], name)) for seed in seeds]


def _figure(result: Mapping[str, Any], name: str) -> float:
    """A dot in the name leads into a nested result."""
    return functools.reduce(operator.getitem, name.split("."), cast(Any, result))


def mean_and_range(values: Sequence[float], form: str) -> str:
    """
    >>> mean_and_range([0.1, 0.3], ".0%"), mean_and_range([4], ".1f")
    ('20% (10% to 30%)', '4.0')
    """
    spread = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{np.mean(values):{form}}{spread}"
