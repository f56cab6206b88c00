"""What a study can require of a config and its data, so that its runs have the figures it reads."""

import dataclasses
from collections.abc import Callable

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.inference.scoring import WIDEST_ANALYSED_EMBEDDING
from multiverse_jax.models.names import layer_names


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
