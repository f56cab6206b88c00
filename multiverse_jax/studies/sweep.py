"""From requested configs to trials: identified, checked, and run if they are not done yet."""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax.config import checked_config
from multiverse_jax.errors import UserError
from multiverse_jax.runs import Identity
from multiverse_jax.studies.catalogue import STUDIES, check_suits
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.studies.study import Overrides
from multiverse_jax.sweeps import SweepFolder
from multiverse_jax.training.plan import check_feasible
from multiverse_jax.training.setup import Setup, set_up

logger = logging.getLogger(__name__)

MOST_TRIALS = 10_000
STUDY_SEEDS = 3

# Runs the named trials of a sweep, and yields each name when its process has ended.
Executor = Callable[[SweepFolder, Sequence[str]], Iterator[str]]


def product(varied: Mapping[str, Sequence[Any]]) -> list[Overrides]:
    """Every combination. The first field changes slowest."""
    if (count := math.prod(map(len, varied.values()))) > MOST_TRIALS:
        raise UserError(f"That is {count:,} trials, and a sweep takes {MOST_TRIALS:,}. Vary less.")
    return [dict(zip(varied, row, strict=True)) for row in itertools.product(*varied.values())]


@dataclasses.dataclass
class Request:
    """Trials by name, in the order to run them, and the studies that they belong to."""

    setups: dict[str, Setup] = dataclasses.field(default_factory=dict)
    studies: dict[str, list[str]] = dataclasses.field(default_factory=dict)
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

    def pending(self, folder: SweepFolder) -> list[str]:
        return [name for name in self.setups if folder.status(name) == "unfinished"]


def _as_used_by(trials: Sequence[Overrides], base: Setup) -> Setup:
    """A study that adds copies uses fields that the identity of a base with one leaves out."""
    if "multiverse.copies" not in trials[0] or base.config.multiverse.copies > 1:
        return base
    return base.for_config(checked_config(base.config, {"multiverse.copies": 2}))


def _name(setup: Setup) -> str:
    return Identity.of(setup.config, setup.dataset).digest


def run_sweep(folder: SweepFolder, request: Request, execute: Executor) -> None:
    """Trains what is missing. The table and the report cover the whole folder, even if stopped."""
    with folder.claim(request.configs, request.studies):
        pending = request.pending(folder)
        logger.info("%d trials, of which %d are still to run.", len(request.configs), len(pending))
        try:
            with tqdm(total=len(pending), unit="trial", smoothing=0, disable=not pending) as bar:
                for name in execute(folder, pending) if pending else ():
                    bar.update()
                    folder.write_results()
                    if (status := folder.status(name)) != "finished":
                        logger.warning(
                            "Trial %s is %s: see %s.", name, status, folder.log_file(name)
                        )
        finally:
            folder.write_results()
            write_sweep_report(folder.path)
