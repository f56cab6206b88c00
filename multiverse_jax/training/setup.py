"""From a config as it was given to one with nothing left to choose, and its data."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Model
from multiverse_jax.training.finetuning import adopt_base, load_base, standardised_like

# About four minutes of the small trunk on two cores, at 32×32 pixels.
_IMAGES_TO_TRAIN_ON = 120_000
_EPOCHS = (15, 100)


@dataclasses.dataclass(frozen=True)
class Setup:
    """`base` is the model that is fine-tuned, if there is one."""

    config: ConfigDict
    dataset: Dataset
    base: Model | None

    def for_config(self, config: ConfigDict) -> "Setup":
        """For any config with the same data and the same model to start from."""
        if self.base:
            config = adopt_base(config, self.base)
        elif config.finetune.freeze or config.finetune.digest:
            raise UserError(
                "Fine-tuning needs a model to start from: --config.finetune.model=MODEL."
            )
        return Setup(
            checked_config(config, _choices(config, self.dataset)), self.dataset, self.base
        )


def set_up(config: ConfigDict, arrays: Mapping[str, np.ndarray] | None = None) -> Setup:
    if base := load_base(config):
        dataset = standardised_like(base, load_dataset(adopt_base(config, base).data, arrays))
    else:
        dataset = load_dataset(config.data, arrays)
    return Setup(config, dataset, base).for_config(config)


def _choices(config: ConfigDict, dataset: Dataset) -> dict[str, int]:
    train, count = config.train, len(dataset.train)
    chosen = {
        "train.batch_size": train.batch_size or choose_batch_size(count),
        "train.epochs": train.epochs or choose_epochs(count),
    }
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


def choose_epochs(images: int) -> int:
    """
    >>> [choose_epochs(images) for images in (100, 2000, 50_000)]
    [100, 60, 15]
    """
    return int(np.clip(round(_IMAGES_TO_TRAIN_ON / images), *_EPOCHS))
