"""From requested configs to trials, identified and checked."""

import collections
import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config, flatten
from multiverse_jax.config.schema import identity_of
from multiverse_jax.data.cache import digest_of
from multiverse_jax.data.survey import with_input_chosen
from multiverse_jax.errors import UserError
from multiverse_jax.runs import deciding_fields
from multiverse_jax.sweeps.folder import Overrides, SweepFolder
from multiverse_jax.sweeps.worker import check_importable
from multiverse_jax.training.compiled import check_feasible
from multiverse_jax.training.resolve import log_choices
from multiverse_jax.training.setup import Setup, set_up

logger = logging.getLogger(__name__)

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


class StoredTrials:
    """The trials that a sweep folder holds already, found by their configs and not their names."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder, self.studies = folder, folder.studies()
        self.configs = folder.configs() if folder.exists() else {}
        self._alike = collections.defaultdict(list)
        for name, config in self.configs.items():
            self._alike[_rough_key(config)].append(name)

    def seeds_of(self, setup: Setup) -> dict[int, str]:
        """The names of those that are this run, or differ from it only in their seed."""
        alike = self._alike.get(_rough_key(setup.config), ())
        return {self.configs[n].seed: n for n in alike if not self.differences(n, setup, "seed")}

    def name_for(self, setup: Setup) -> str:
        if name := self.seeds_of(setup).get(setup.config.seed):
            return name
        name = setup.identity.digest
        while name in self.configs:
            name = digest_of(name)[:8]
        return name

    def differences(self, name: str, setup: Setup, *ignored: str) -> list[str]:
        config, run, identity = self.configs[name], self.folder.run_folder(name), setup.identity
        fields = {n: value for n, value in deciding_fields(config).items() if n not in ignored}
        if run.identity_file.exists():
            return identity.differences_from(
                dataclasses.replace(run.read_identity(), fields=fields)
            )
        if dataclasses.replace(identity, fields=deciding_fields(config)).digest == name:
            return identity.fields_differing_from(fields)
        # Where its name does not tell an unstarted trial's data, the way to that data must do.
        data = flatten({"data": with_input_chosen(config.data, setup.survey.shapes)})
        way = {n: v for n, v in (flatten(config) | data).items() if identity_of(n) == "content"}
        way = {n: value for n, value in way.items() if n not in ignored}
        whole = dataclasses.replace(identity, fields=flatten(setup.config))
        return whole.fields_differing_from(fields | way)


def _rough_key(config: ConfigDict) -> str:
    """Equal for all seeds of a run, however their starting model and teacher were hashed."""
    fields = deciding_fields(config).items()
    return digest_of({n: value for n, value in fields if n != "seed" and not n.endswith(".digest")})


@dataclasses.dataclass
class Request:
    """Trials by name, in the order to run them.

    Attributes:
        stored: What the sweep folder holds already.
        studies: The names of each study's trials, for the folder's index.
        incomplete: Whether more trials will be asked for, once some of these have results.
    """

    stored: StoredTrials
    setups: dict[str, Setup] = dataclasses.field(default_factory=dict)
    studies: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    incomplete: bool = False
    _varied: set[str] = dataclasses.field(default_factory=set)
    _loaded: dict[str, Setup] = dataclasses.field(default_factory=dict)

    def setup(self, config: ConfigDict) -> Setup:
        """Data is decoded before any trial starts. It is memory-mapped, so this holds no images."""
        check_importable(config.model.name)
        starts = config.finetune.model, config.finetune.warm_start
        key = json.dumps([config.data.to_dict(), starts], sort_keys=True)
        if key not in self._loaded:
            self._loaded[key] = set_up(config)
            log_choices(self._loaded[key].config)
        return self._loaded[key].for_config(config)

    def add(self, base: ConfigDict, trials: Iterable[Overrides]) -> list[str]:
        names = []
        for overrides in trials:
            self._varied.update(overrides)
            setup = self.setup(checked_config(base, overrides))
            names.append(self.stored.name_for(setup))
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

    def warn_if_all_are_new(self) -> None:
        """As when a recipe has changed since the same command filled the folder."""
        stored, first = self.stored, next(iter(self.setups.values()))
        if not stored.configs or stored.configs.keys() & self.setups.keys():
            return
        found = {n: stored.differences(n, first, *self._varied) for n in stored.configs}
        if found[nearest := min(found, key=lambda name: len(found[name]))]:
            logger.warning(
                "These trials are all new. In the folder's nearest, %s. To go on with that one's "
                "settings, give --config=%s.",
                "; ".join(found[nearest]),
                stored.folder.config_file(nearest),
            )

    def pending(self, folder: SweepFolder) -> list[str]:
        return [name for name in self.setups if folder.status(name) == "unfinished"]

    def add_sequels(self, folder: SweepFolder) -> None:
        """Adds the trials that follow from the results so far. A plain sweep has none."""

    def measure(self, folder: SweepFolder) -> None:
        """Measures trained models beyond what their runs did. A plain sweep does not."""
