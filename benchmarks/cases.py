"""The networks that are timed, and a batch and weights for each."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import multiverse_jax as mv
from multiverse_jax.models.classifier import Classifier
from multiverse_jax.training.state import TrainState

# Long enough that no timed step reaches the end of the schedule.
TOTAL_STEPS = 10**6

# The peer has the same optimiser, but no augmentation and no schedule.
_COMMON = {
    "augment.flip": False,
    "augment.shift": 0,
    "multiverse.copies": 1,
    "train.schedule": "constant",
    "train.warmup_steps": 0,
    "train.learning_rate": 1e-3,
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A shipped recipe with some fields changed, on random images."""

    name: str
    recipe: str
    settings: Mapping[str, Any]
    image_shape: tuple[int, int, int] = (32, 32, 3)
    classes: int = 10

    def changed(self, settings: Mapping[str, Any]) -> "Case":
        return dataclasses.replace(self, settings={**self.settings, **settings})

    @property
    def config(self) -> ConfigDict:
        return mv.load_config(self.recipe, {**_COMMON, **self.settings})

    @property
    def model(self) -> Classifier:
        return mv.build_model(self.config, self.classes)

    def batch(self) -> dict[str, np.ndarray]:
        random, size = np.random.default_rng(0), self.config.train.batch_size
        return {
            "image": random.standard_normal((size, *self.image_shape), np.float32),
            "label": random.integers(self.classes, size=size, dtype=np.int32),
        }

    @functools.cached_property
    def state(self) -> TrainState:
        """The first state with noise added, since an identity kernel puts ReLUs on their kink."""
        state = mv.create_state(self.config, self.model, self.image_shape, TOTAL_STEPS)
        random = np.random.default_rng(1)
        params = jax.tree.map(
            lambda array: np.asarray(array) + random.normal(0, 0.003, array.shape).astype("f4"),
            state.params,
        )
        return jax.device_get(dataclasses.replace(state, params=params))


def recursive(maps: int, layers: int, tied: bool) -> Case:
    name = f"M={maps} L={layers} {'tied' if tied else 'untied'}"
    settings = {"model.maps": maps, "model.layers": layers, "model.tied": tied}
    return Case(name, "cifar10_tied", settings)


NIN = Case("NIN", "cifar100_multiverse", {}, classes=90)
SCRATCH = Case("scratch", "casia_multiverse", {"train.batch_size": 32}, (100, 100, 1), 10_575)
