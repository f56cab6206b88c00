"""From requested configs and studies to trials, identified and checked."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.errors import UserError
from multiverse_jax.runs import Identity
from multiverse_jax.studies.catalogue import STUDIES, check_suits
from multiverse_jax.studies.study import Brief, Overrides
from multiverse_jax.sweeps import SweepFolder, Trial
from multiverse_jax.training.compiled import check_feasible
from multiverse_jax.training.setup import Setup, set_up

MOST_TRIALS = 10_000
STUDY_SEEDS = 3


def product(varied: Mapping[str, Sequence[Any]]) -> list[Overrides]:
    """Every combination. The first field changes slowest."""
    if (count := math.prod(map(len, varied.values()))) > MOST_TRIALS:
        raise UserError(f"That is {count:,} trials, and a sweep takes {MOST_TRIALS:,}. Vary less.")
    return [dict(zip(varied, row, strict=True)) for row in itertools.product(*varied.values())]


@dataclasses.dataclass(frozen=True)
class _Part:
    """One seed of one study. `base` has that seed, and `key` is the study's in the sweep folder."""

    study: str
    key: str
    scale: str
    base: Setup


@dataclasses.dataclass
class Request:
    """Trials by name, in the order to run them, and the studies that they belong to.

    Attributes:
        incomplete: Whether a study is waiting for results, and will then ask for more trials.
    """

    setups: dict[str, Setup] = dataclasses.field(default_factory=dict)
    studies: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    incomplete: bool = False
    _parts: list[_Part] = dataclasses.field(default_factory=list)
    _loaded: dict[str, Setup] = dataclasses.field(default_factory=dict)

    def setup(self, config: ConfigDict) -> Setup:
        """Data is decoded before any trial starts. It is memory-mapped, so this holds no images."""
        key = json.dumps([config.data.to_dict(), config.finetune.model], sort_keys=True)
        if key not in self._loaded:
            self._loaded[key] = set_up(config)
        return self._loaded[key].for_config(config)

    def add(self, base: ConfigDict, trials: Iterable[Overrides]) -> list[str]:
        names = []
        for overrides in trials:
            setup = self.setup(checked_config(base, overrides))
            names.append(_name(setup))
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

    def add_studies(
        self,
        base: ConfigDict,
        names: Sequence[str],
        scale: str,
        varied: Mapping[str, Sequence[Any]],
    ) -> None:
        """Repeats each study for every seed, and anew for every value of any other varied field."""
        others = {field: values for field, values in varied.items() if field != "seed"}
        # A whole seed comes before the next, so that a sweep cut short still has complete ones.
        for seed in varied.get("seed", range(base.seed, base.seed + STUDY_SEEDS)):
            for name, overrides in itertools.product(names, product(others)):
                setup = self.setup(checked_config(base, overrides, {"seed": 0}))
                config = setup.config
                check_suits(name, config, setup.dataset)
                trials = [{**trial, "seed": seed} for trial in STUDIES[name].design(config, scale)]
                if fixed := sorted(others.keys() & trials[0].keys()):
                    raise UserError(f"The study {name} sets {fixed[0]} itself. Do not vary it.")
                key = f"{name}/{scale}-{_name(_as_used_by(trials, setup))}"
                self.studies.setdefault(key, []).extend(self.add(config, trials))
                seeded = setup.for_config(checked_config(config, {"seed": seed}))
                self._parts.append(_Part(name, key, scale, seeded))

    def add_sequels(self, folder: SweepFolder) -> None:
        """Adds the trials that the studies ask for, given the results in the folder so far."""
        self.incomplete = False
        for part in self._parts:
            config, members = part.base.config, self.studies[part.key]
            look_up = functools.partial(self._look_up, folder, config)
            brief = Brief(config, part.scale, part.base.dataset, look_up)
            names = self.add(config, STUDIES[part.study].sequel(brief))
            members.extend(name for name in names if name not in members)

    def _look_up(self, folder: SweepFolder, base: ConfigDict, overrides: Overrides) -> Trial:
        (name,) = self.add(base, [overrides])
        trial = folder.trial(name, self.setups[name].config)
        self.incomplete |= trial.status == "unfinished"
        return trial

    def pending(self, folder: SweepFolder) -> list[str]:
        return [name for name in self.setups if folder.status(name) == "unfinished"]


def _as_used_by(trials: Sequence[Overrides], base: Setup) -> Setup:
    """A study that adds copies uses fields that the identity of a base with one leaves out."""
    if "multiverse.copies" not in trials[0] or base.config.multiverse.copies > 1:
        return base
    return base.for_config(checked_config(base.config, {"multiverse.copies": 2}))


def _name(setup: Setup) -> str:
    return Identity.of(setup.config, setup.dataset).digest
