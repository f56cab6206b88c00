"""From a config as it was given to one with nothing left to choose, and its data."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.config.fields import COMMON_FIELDS
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Model
from multiverse_jax.training.distilling import Teaching, teaching_for
from multiverse_jax.training.finetuning import adopt_base, load_base, standardised_like

_USUAL_BUDGET = COMMON_FIELDS["train.budget"].default
_EPOCHS = (15, 100)


@dataclasses.dataclass(frozen=True)
class Setup:
    """A config and all that it refers to.

    Attributes:
        base: The model that is fine-tuned, if there is one.
        arrays: The data, if it was given in memory.
        teaching: What a student learns from, if the config has a teacher.
    """

    config: ConfigDict
    dataset: Dataset
    base: Model | None
    arrays: Mapping[str, np.ndarray] | None = None
    teaching: Teaching | None = None

    def for_config(self, config: ConfigDict) -> "Setup":
        """For any config with the same data and the same model to start from."""
        if self.base:
            config = adopt_base(config, self.base)
        elif any(config.finetune.values()):
            raise UserError(
                "Fine-tuning needs a model to start from: --config.finetune.model=MODEL."
            )
        teaching = None
        if config.distill.teacher:
            teaching = teaching_for(config, self.dataset, self.arrays)
        elif config.distill.teacher_config or config.distill.digest:
            raise UserError(
                "This needs a teacher that is trained already: --config.distill.teacher=MODEL."
            )
        config = checked_config(config, _choices(config, self.dataset, teaching))
        return dataclasses.replace(self, config=config, teaching=teaching)


def set_up(config: ConfigDict, arrays: Mapping[str, np.ndarray] | None = None) -> Setup:
    if base := load_base(config):
        dataset = standardised_like(base, load_dataset(adopt_base(config, base).data, arrays))
    else:
        dataset = load_dataset(config.data, arrays)
    return Setup(config, dataset, base, arrays).for_config(config)


def _choices(config: ConfigDict, dataset: Dataset, teaching: Teaching | None) -> dict[str, Any]:
    train, count = config.train, len(dataset.train) + (len(teaching.extras) if teaching else 0)
    # A batch larger than the labelled images is refused, however many others there are.
    batch_size = min(choose_batch_size(count), len(dataset.train))
    chosen = {
        "train.batch_size": train.batch_size or batch_size,
        "train.epochs": train.epochs or choose_epochs(count, train.budget),
    }
    if teaching:
        chosen["distill.digest"] = teaching.digest
    if count > len(dataset.train) and not train.steps:
        chosen["train.steps"] = chosen["train.epochs"] * (count // chosen["train.batch_size"])
    height, width, _ = dataset.preprocessing.image_shape
    if config.data.largest_size and height == width:
        chosen["data.image_size"] = height
    return chosen


def choose_batch_size(images: int) -> int:
    """
    >>> [choose_batch_size(images) for images in (5, 100, 2000, 10_000, 50_000)]
    [5, 16, 32, 64, 128]
    """
    return min(images, 16 << int(np.searchsorted([250, 5000, 20_000], images)))


def choose_epochs(images: int, budget: int = _USUAL_BUDGET) -> int:
    """Enough to see `budget` images, within bounds that widen as that leaves its usual value.

    >>> [choose_epochs(images) for images in (100, 2000, 50_000)]
    [100, 60, 15]
    >>> [choose_epochs(images, budget=24_000) for images in (100, 2000, 50_000)]
    [100, 12, 3]
    """
    share = budget / _USUAL_BUDGET
    fewest, most = math.ceil(_EPOCHS[0] * min(share, 1)), _EPOCHS[1] * max(share, 1)
    return int(np.clip(round(budget / images), fewest, most))
