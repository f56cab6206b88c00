"""What named studies ask of a sweep: first trials, later ones, and measurements."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import read_model
from multiverse_jax.studies.catalogue import STUDIES, check_suits
from multiverse_jax.studies.study import Brief
from multiverse_jax.sweeps.folder import Overrides, SweepFolder, Trial
from multiverse_jax.sweeps.pooling import Outcomes
from multiverse_jax.sweeps.request import Request, Varied, product
from multiverse_jax.training.setup import Setup

logger = logging.getLogger(__name__)

STUDY_SEEDS = 3


@dataclasses.dataclass(frozen=True)
class _Part:
    """One seed of one study. `base` has that seed, and `key` is the study's in the sweep folder."""

    study: str
    key: str
    scale: str
    base: Setup


@dataclasses.dataclass
class StudyRequest(Request):
    _parts: list[_Part] = dataclasses.field(default_factory=list)

    def add_studies(
        self, base: ConfigDict, names: Sequence[str], scale: str, varied: Varied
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
                members = self.add(config, trials)
                key = self._key(f"{name}/{scale}-", _as_used_by(trials, setup), members)
                self.studies.setdefault(key, []).extend(members)
                seeded = setup.for_config(checked_config(config, {"seed": seed}))
                self._parts.append(_Part(name, key, scale, seeded))

    def add_sequels(self, folder: SweepFolder) -> None:
        self.incomplete = False
        for part in self._parts:
            config, members = part.base.config, self.studies[part.key]
            look_up = functools.partial(self._look_up, folder, config)
            brief = Brief(config, part.scale, part.base.dataset, look_up)
            names = self.add(config, STUDIES[part.study].sequel(brief))
            members.extend(name for name in names if name not in members)

    def measure(self, folder: SweepFolder) -> None:
        for key, names in self.studies.items():
            trials = [folder.trial(name, self.setups[name].config) for name in dict.fromkeys(names)]
            for probe in STUDIES[key.partition("/")[0]].probes(Outcomes(trials)):
                if probe.key not in (trial := probe.trial).result:
                    logger.info("Measuring %s on trial %s.", probe.key, trial.name)
                    setup = self.setups[trial.name]
                    model = read_model(trial.folder.model_file, setup.config.model.name)
                    folder.add_probe(trial.name, probe.key, probe.measure(model, setup.dataset))

    def _key(self, start: str, base: Setup, trials: Sequence[str]) -> str:
        """That of a stored study which, seeds aside, has all these trials or no others."""
        new, stored = start + base.identity.digest, self.stored.studies
        if new not in stored:
            twins = [set(self.stored.seeds_of(self.setups[trial]).values()) for trial in trials]
            for key, members in stored.items():
                has_all = all(some.intersection(members) for some in twins)
                if key.startswith(start) and (has_all or set().union(*twins) >= set(members)):
                    return key
        return new

    def _look_up(self, folder: SweepFolder, base: ConfigDict, overrides: Overrides) -> Trial:
        (name,) = self.add(base, [overrides])
        trial = folder.trial(name, self.setups[name].config)
        self.incomplete |= trial.status == "unfinished"
        return trial


def _as_used_by(trials: Sequence[Overrides], base: Setup) -> Setup:
    """A study that adds copies uses fields that the identity of a base with one leaves out."""
    if "multiverse.copies" not in trials[0] or base.config.multiverse.copies > 1:
        return base
    return base.for_config(checked_config(base.config, {"multiverse.copies": 2}))
