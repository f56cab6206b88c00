"""From requested configs to trials, identified and checked."""

import dataclasses
import itertools
import json
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.errors import UserError
from multiverse_jax.runs import Identity
from multiverse_jax.sweeps.folder import Overrides, SweepFolder
from multiverse_jax.sweeps.worker import check_importable
from multiverse_jax.training.compiled import check_feasible
from multiverse_jax.training.setup import Setup, set_up

MOST_TRIALS = 10_000

# The values to try, by the dotted name of their field.
Varied = Mapping[str, Collection[Any]]


def check_varied(varied: Varied) -> None:
    if not isinstance(varied, Mapping):
        raise UserError(f'vary must be a dict, as {{"model.layers": [1, 2, 4]}}, not {varied!r}.')
    for field, values in varied.items():
        if isinstance(values, str) or not isinstance(values, Collection) or len(values) == 0:
            raise UserError(f"vary needs a list of values for {field}, not {values!r}.")
    if (count := math.prod(map(len, varied.values()))) > MOST_TRIALS:
        raise UserError(f"That is {count:,} trials, and a sweep takes {MOST_TRIALS:,}. Vary less.")


def product(varied: Varied) -> list[Overrides]:
    """Every combination. The first field changes slowest."""
    return [dict(zip(varied, row, strict=True)) for row in itertools.product(*varied.values())]


def trial_name(setup: Setup) -> str:
    return Identity.of(setup.config, setup.dataset).digest


@dataclasses.dataclass
class Request:
    """Trials by name, in the order to run them.

    Attributes:
        studies: The names of each study's trials, for the folder's index.
        incomplete: Whether more trials will be asked for, once some of these have results.
    """

    setups: dict[str, Setup] = dataclasses.field(default_factory=dict)
    studies: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    incomplete: bool = False
    _loaded: dict[str, Setup] = dataclasses.field(default_factory=dict)

    def setup(self, config: ConfigDict) -> Setup:
        """Data is decoded before any trial starts. It is memory-mapped, so this holds no images."""
        check_importable(config.model.name)
        key = json.dumps([config.data.to_dict(), config.finetune.model], sort_keys=True)
        if key not in self._loaded:
            self._loaded[key] = set_up(config)
        return self._loaded[key].for_config(config)

    def add(self, base: ConfigDict, trials: Iterable[Overrides]) -> list[str]:
        names = []
        for overrides in trials:
            setup = self.setup(checked_config(base, overrides))
            names.append(trial_name(setup))
            if names[-1] not in self.setups:
                try:
                    check_feasible(setup.config, setup.dataset)
                except UserError as error:
                    which = ", ".join(f"{name}={value}" for name, value in overrides.items())
                    raise UserError(f"In the trial with {which}: {error}") from error
                self.setups[names[-1]] = setup
        return names

    @property
    def configs(self) -> dict[str, ConfigDict]:
        return {name: setup.config for name, setup in self.setups.items()}

    def pending(self, folder: SweepFolder) -> list[str]:
        return [name for name in self.setups if folder.status(name) == "unfinished"]

    def add_sequels(self, folder: SweepFolder) -> None:
        """Adds the trials that follow from the results so far. A plain sweep has none."""

    def measure(self, folder: SweepFolder) -> None:
        """Measures trained models beyond what their runs did. A plain sweep does not."""
