"""A sweep's finished trials, pooled over seeds."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from multiverse_jax.reporting.run_tables import value_text
from multiverse_jax.sweeps import Trial, varied_fields

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Setting:
    """The finished trials that differ only in their seed.

    Attributes:
        values: The fields that the sweep varies, apart from the seed and any that its trunk lacks.
        diverged: How many more of its seeds diverged.
    """

    values: Mapping[str, Any]
    trials: Sequence[Trial]
    diverged: int

    @property
    def num_params(self) -> int:
        return self.trials[0].result["num_params"]

    @property
    def data_digest(self) -> str:
        return self.trials[0].result["data_digest"]

    def errors(self, split: str) -> np.ndarray:
        """One for each seed; none if the data has no such split."""
        errors = (trial.result.get(f"{split}_error") for trial in self.trials)
        return np.array([error for error in errors if error is not None])

    def has(self, split: str) -> bool:
        return len(self.errors(split)) > 0

    def mean(self, split: str) -> float:
        return float(self.errors(split).mean())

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
            settings.append(Setting(values, seeds, diverged))
    return settings


def best_for_each_budget(settings: Iterable[Setting]) -> list[Setting]:
    """By size, the settings whose mean validation error is below that of every smaller one."""
    validated = (setting for setting in settings if setting.has("validation"))
    best: list[Setting] = []
    for setting in sorted(validated, key=lambda s: (s.num_params, s.mean("validation"))):
        if not best or setting.mean("validation") < best[-1].mean("validation"):
            best.append(setting)
    return best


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
