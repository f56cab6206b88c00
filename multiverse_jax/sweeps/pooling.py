"""Trials pooled over their seeds, for a sweep's report and for the studies alike."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from multiverse_jax.reporting.summary import value_text
from multiverse_jax.sweeps.folder import Overrides, Trial, in_order, varied_fields

T = TypeVar("T")
# The results of one network, for each seed.
BySeed = Mapping[int, Mapping[str, Any]]
# What a network costs to deploy, and the title of each.
COSTS = {
    "file_size": "Int8 file, bytes",
    "working_memory": "Working memory, bytes",
    "multiply_adds": "Multiply-adds",
}


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Some trials, to be compared seed by seed or pooled over seeds."""

    trials: Sequence[Trial]

    def where(self, values: Overrides) -> "Outcomes":
        return self.keep(lambda t: all(t.values[name] == v for name, v in values.items()))

    def keep(self, condition: Callable[[Trial], bool]) -> "Outcomes":
        return Outcomes([trial for trial in self.trials if condition(trial)])

    @property
    def finished(self) -> "Outcomes":
        return self.keep(lambda trial: trial.status == "finished")

    def levels(self, field: str) -> list[Any]:
        return sorted({trial.values[field] for trial in self.trials}, key=in_order)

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
class Setting(Outcomes):
    """The finished trials that differ only in their seed.

    Attributes:
        values: The fields that the sweep varies, apart from the seed and any that its trunk lacks.
        diverged: How many more of its seeds diverged.
    """

    values: Mapping[str, Any]
    diverged: int

    @property
    def num_params(self) -> int:
        return self.trials[0].result["num_params"]

    @property
    def data_digest(self) -> str:
        return self.trials[0].result["data_digest"]

    def cost(self, name: str) -> int | None:
        """The parameters, or one of `COSTS`, if it is known. Seeds do not change it."""
        if name == "num_params":
            return self.num_params
        known = (trial.result.get("costs", {}).get(name) for trial in self.trials)
        return next(filter(None, known), None)

    def has(self, name: str) -> bool:
        """The error on a split that the data lacks is None."""
        return self.trials[0].result.get(name) is not None

    def describe(self, fields: Iterable[str]) -> str:
        values = self.trials[0].values
        shown = (field for field in fields if field in values)
        return ", ".join(f"{field_title(f)}={value_text(values[f])}" for f in shown)


def pool_seeds(trials: Sequence[Trial]) -> list[Setting]:
    starts = {trial.values["finetune.model"] for trial in trials}
    # A trial that starts from another of the sweep has a start of its own for each seed.
    own_starts = starts <= {"", *(str(trial.folder.path.absolute()) for trial in trials)}
    seeded = ("seed", "finetune.model", "finetune.digest") if own_starts else ("seed",)
    fields = [field for field in varied_fields(trials) if field not in seeded]
    settings = []
    for alike in grouped(trials, lambda trial: tuple(map(trial.values.get, fields))):
        values = {field: alike[0].values[field] for field in fields if field in alike[0].values}
        finished = [trial for trial in alike if trial.status == "finished"]
        diverged = sum(trial.status == "diverged" for trial in alike)
        # The files behind one path may have changed between two trials.
        for seeds in grouped(finished, lambda trial: trial.result["data_digest"]):
            settings.append(Setting(seeds, values, diverged))
    return settings


def best_for_each_budget(settings: Iterable[Setting], cost: str = "num_params") -> list[Setting]:
    """By a cost, the settings whose mean validation error is below that of every cheaper one."""
    known = (s for s in settings if s.has("validation_error") and s.cost(cost))
    best: list[Setting] = []
    for setting in sorted(known, key=lambda s: (s.cost(cost), s.mean("validation_error"))):
        if not best or setting.mean("validation_error") < best[-1].mean("validation_error"):
            best.append(setting)
    return best


def best_on_validation(trials: Sequence[Trial]) -> list[Setting]:
    """One for each data set, since errors on different data do not compare."""
    by_data = grouped(pool_seeds(trials), lambda setting: setting.data_digest)
    return [best for alike in by_data for best in best_for_each_budget(alike)[-1:]]


def fields_of(settings: Iterable[Setting]) -> list[str]:
    return sorted({field for setting in settings for field in setting.values})


def field_title(field: str) -> str:
    """
    >>> [field_title(field) for field in ("model.layers", "model.name", "data.path")]
    ['layers', 'model.name', 'data.path']
    """
    key = field.rpartition(".")[2]
    return field if key in ("name", "path", "at") else key


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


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
