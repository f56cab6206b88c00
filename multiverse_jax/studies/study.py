"""What a study is: a list of configs, what it needs of them, and what to make of their results."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.scoring import WIDEST_ANALYSED_EMBEDDING
from multiverse_jax.models.names import layer_names
from multiverse_jax.reporting.page import Picture, Table
from multiverse_jax.studies.claims import Claim
from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pooling import Outcomes


@dataclasses.dataclass(frozen=True)
class Need:
    """`name` completes "The study needs"."""

    name: str
    is_met: Callable[[ConfigDict, Dataset], object]


RECURSIVE = Need(
    "--config.model.name=recursive", lambda config, _: config.model.name == "recursive"
)
COPIES_IN_TRUNK = Need(
    "a built-in trunk, whose layers can have copies",
    lambda config, _: layer_names(config.model.name),
)
UNTRAINED_TRUNK = Need(
    "a config without finetune.model, which fixes the trunk",
    lambda config, _: not config.finetune.model,
)
TEST = Need("a test split (--config.data.test_fraction)", lambda _, dataset: dataset.test)
SPECTRUM = (
    Need(
        "a validation split (--config.data.validation_fraction)",
        lambda _, dataset: dataset.validation,
    ),
    Need(
        f"model.embedding of at most {WIDEST_ANALYSED_EMBEDDING}",
        lambda config, _: config.model.embedding <= WIDEST_ANALYSED_EMBEDDING,
    ),
)
TARGET = Need(
    "unseen classes (--config.data.target_classes or --config.data.target_path)",
    lambda config, _: config.data.target_classes or config.data.target_path,
)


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
        design: From the base config and the scale, one seed's trials. The config is resolved.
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
