"""How long trials will take on this machine, from a few timed steps."""

import time
from collections.abc import Sequence

import jax
import numpy as np

from multiverse_jax.devices import replicated
from multiverse_jax.models.classifier import build_model
from multiverse_jax.training.capacity import multiply_adds
from multiverse_jax.training.compiled import compile_run
from multiverse_jax.training.setup import Setup

# Scoring an image costs about a third of training on it.
_SCORING_SHARE = 1 / 3
_SECONDS_OF_TIMING = 2.0
# Starting Python and JAX, compiling the forward pass, and drawing the report.
_SECONDS_AROUND_A_TRIAL = 15.0


def estimate_seconds(trials: Sequence[Setup]) -> float:
    """Times the cheapest, the middle and the dearest trial, and interpolates by operations."""
    if not trials:
        return 0.0
    operations = np.array([_operations(trial) for trial in trials])
    order = np.argsort(operations)
    timed = order[sorted({0, len(order) // 2, len(order) - 1})]
    timings = np.array([_time(trials[index]) for index in timed])
    compiling, per_image = (np.interp(operations, operations[timed], t) for t in timings.T)
    images = np.array([_images(trial) for trial in trials])
    return float(np.sum(_SECONDS_AROUND_A_TRIAL + compiling + images * per_image))


def _operations(trial: Setup) -> int:
    model = build_model(trial.config, len(trial.dataset.class_names))
    return multiply_adds(model, trial.dataset.preprocessing.image_shape)


def _images(trial: Setup) -> float:
    dataset, trained = trial.dataset, trial.total_steps * trial.config.train.batch_size
    validated = len(dataset.validation or ()) * (1 + trained / len(dataset.train))
    return trained + _SCORING_SHARE * (validated + len(dataset.train) + len(dataset.test or ()))


def _time(trial: Setup) -> tuple[float, float]:
    """Seconds to compile, and seconds for each image trained on."""
    started = time.perf_counter()
    compiled = compile_run(trial)
    state = jax.device_put(compiled.new_state(), replicated(compiled.mesh))
    compiling, count = time.perf_counter() - started, max(compiled.runners)
    with compiled.feed(0) as feed:
        batch = feed(0, count)
    durations: list[float] = []
    while len(durations) < 2 or sum(durations[1:]) < _SECONDS_OF_TIMING:
        started = time.perf_counter()
        state, _ = jax.block_until_ready(compiled.runners[count](state, batch))
        durations.append(time.perf_counter() - started)
    return compiling, float(np.median(durations[1:])) / (count * compiled.order.batch_size)
