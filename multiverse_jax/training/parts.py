"""The optimiser, augmentation and loss that a config describes, and a step and state of them."""

import functools
from collections.abc import Callable

import jax
import optax
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.losses import multiverse_loss
from multiverse_jax.models.classifier import Classifier
from multiverse_jax.training.augmenting import make_augment
from multiverse_jax.training.optimizer import make_optimizer, make_schedule
from multiverse_jax.training.step import (
    Augment,
    Loss,
    Parts,
    TrainState,
    TrainStep,
    initial_state,
    step_of,
)


def make_loss(config: ConfigDict) -> Loss:
    """The config's loss, as `(logits, labels) -> scalar`. The step adds the penalty."""
    loss = functools.partial(multiverse_loss, smoothing=config.train.label_smoothing)
    if not config.distill.teacher:
        return loss
    # As in Hinton et al. 2015: the square keeps the gradient's size at any temperature.
    temperature = config.distill.temperature
    return lambda logits, labels: temperature**2 * loss(logits / temperature, labels)


def make_train_step(
    config: ConfigDict,
    model: Classifier,
    total_steps: int,
    standardize: Callable[[jax.Array], jax.Array] | None = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    augment: Augment | None = None,
    loss: Loss | None = None,
) -> TrainStep:
    """A pure function `(state, batch) -> (state, metrics)`, ready for `jax.jit`.

    With copies in the head alone it minimises Eq. 3 of Littwin and Wolf. With copies elsewhere it
    draws one path for the batch and minimises Eq. 6. Inside a `shard_map` over an axis named
    "batch", it averages over that axis.

    Args:
        config: Gives `multiverse.penalty`, and the parts that are not passed in.
        model: From `build_model`.
        total_steps: The length of the schedule.
        standardize: Turns a batch's images into floats. Without it they must be floats already.
        optimizer: Any of optax's. Give the same to `create_state`.
        augment: `(key, batch) -> batch`, on standardised images. It may make the labels soft.
        loss: `(logits, labels) -> scalar`, on logits (k, N, classes). The step adds the penalty.
    """
    parts = Parts(
        optimizer or make_optimizer(config, total_steps),
        augment or make_augment(config, model.num_classes),
        loss or make_loss(config),
        config.multiverse.penalty,
        standardize,
        None if optimizer else make_schedule(config, total_steps),
        config.train.average,
        config.match.weight if config.match.model else 0.0,
    )
    return step_of(model, parts)


def create_state(
    config: ConfigDict,
    model: Classifier,
    image_shape: tuple[int, int, int],
    total_steps: int,
    *,
    optimizer: optax.GradientTransformation | None = None,
) -> TrainState:
    """The state at step 0, drawn from `config.seed`, for images of (height, width, channels).

    `optimizer` is that of the step, if it is not the config's.
    """
    config = checked_config(config)
    optimizer = optimizer or make_optimizer(config, total_steps)
    return initial_state(model, optimizer, image_shape, config.seed, config.train.average > 0)
