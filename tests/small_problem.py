"""A small recursive classifier with random weights, and a batch for it."""

import dataclasses
from typing import Any

import jax
import numpy as np

import multiverse_jax as mv

TOTAL_STEPS = 10


@dataclasses.dataclass
class Problem:
    config: Any
    model: Any
    params: Any
    images: np.ndarray
    labels: np.ndarray

    @property
    def batch(self):
        return {"image": self.images, "label": self.labels}

    def state(self):
        state = mv.create_state(self.config, self.model, self.images.shape[1:], TOTAL_STEPS)
        cast = jax.tree.map(lambda x: x.astype(self.images.dtype) if x.ndim else x, state.opt_state)
        return state.replace(params=jax.tree.map(jax.numpy.asarray, self.params), opt_state=cast)

    def train_step(self):
        return mv.make_train_step(self.config, self.model, TOTAL_STEPS)


def make_problem(overrides=None, shape=(12, 12, 3), dtype="float64", batch=4):
    small = {"model.maps": 5, "model.layers": 3}
    config = mv.load_config("cifar10_tied:paper", small | (overrides or {}))
    model = mv.build_model(config, 3).clone(dtype=dtype)
    random = np.random.default_rng(0)
    images = random.normal(size=(batch, *shape)).astype(dtype)
    labels = random.integers(0, 3, batch, np.int32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)["params"]
    params = jax.tree.map(lambda leaf: random.normal(0.02, 0.2, leaf.shape).astype(dtype), shapes)
    return Problem(config, model, params, images, labels)
