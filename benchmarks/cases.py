"""The networks that are timed, and a batch and weights for each."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import multiverse_jax as mv
from multiverse_jax.config import checked_config, flatten
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.models.classifier import Classifier
from multiverse_jax.training.step import TrainState

# Long enough that no timed step reaches the end of the schedule.
TOTAL_STEPS = 10**6

# The papers' nets are timed without augmentation.
_AS_STORED = {"augment.flip": False, "augment.shift": 0}
# The peer has the same optimiser and augmentation, but no colour changes, copies or schedule.
_COMMON = {
    "augment.colour": 0.0,
    "augment.flip": True,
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
        """Every layer trains, even where the recipe fine-tunes only some."""
        recipe = flatten(mv.load_config(self.recipe))
        fresh = {name: value for name, value in recipe.items() if not name.startswith("finetune.")}
        return checked_config(fresh, _COMMON, self.settings)

    @property
    def model(self) -> Classifier:
        return mv.build_model(self.config, self.classes)

    @property
    def untrained(self) -> mv.Model:
        names = tuple(map(str, range(self.classes)))
        return mv.Model(self.config, self.state.variables, names, Preprocessing(*self.image_shape))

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
        params, statistics = jax.tree.map(
            lambda array: np.asarray(array) + random.normal(0, 0.003, array.shape).astype("f4"),
            (state.params, state.batch_stats),
        )
        return jax.device_get(dataclasses.replace(state, params=params, batch_stats=statistics))


def recursive(maps: int, layers: int, tied: bool) -> Case:
    name = f"M={maps} L={layers} {'tied' if tied else 'untied'}"
    settings = {"model.maps": maps, "model.layers": layers, "model.tied": tied}
    return Case(name, "cifar10_tied", _AS_STORED | settings)


def _mobilenet(name: str, trunk: str) -> Case:
    return Case(name, "photos", {"model.name": trunk, "train.batch_size": 32}, (160, 160, 3))


NIN = Case("NIN", "cifar100_multiverse", _AS_STORED, classes=90)
SCRATCH = Case(
    "scratch", "casia_multiverse", _AS_STORED | {"train.batch_size": 32}, (100, 100, 1), 10_575
)
_WIDE_MICRO = {"name": "micro", "maps": 92, "early_maps": 40, "early_steps": 2, "steps": (2, 2, 2)}
# Beside the recursive net, which has many shapes.
NETWORKS = {
    "nin": NIN,
    "scratch": SCRATCH,
    "compact": Case("compact", "cifar10_compact", {}),
    "small": Case("small", "cifar100_embedding", {}, classes=90),
    "micro": Case(
        "micro", "photos_tiny", {"model": _WIDE_MICRO, "train.batch_size": 32}, (64, 64, 3)
    ),
    "mobilenetv3": _mobilenet("MobileNetV3", "mobilenetv3_small"),
    "mobilenetv4": _mobilenet("MobileNetV4", "mobilenetv4_conv_small"),
}
