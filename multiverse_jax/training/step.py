"""The one train step, and the jitted form in which it runs on a mesh."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec
from ml_collections import ConfigDict

from multiverse_jax.data.augmentation import augment
from multiverse_jax.errors import UserError
from multiverse_jax.layers.batch import BATCH_AXIS, batch_axis, example_keys
from multiverse_jax.losses import multiverse_loss
from multiverse_jax.models.classifier import Classifier
from multiverse_jax.models.trunk import CopyPath
from multiverse_jax.models.weights import largest_cosine, total_penalty
from multiverse_jax.training.optimizer import head_copies, make_optimizer, make_schedule, trainable
from multiverse_jax.training.state import TrainState

# "image" (N, H, W, C) and "label" (N,).
Batch = Mapping[str, Any]
Metrics = dict[str, jax.Array]
TrainStep = Callable[[TrainState, Batch], tuple[TrainState, Metrics]]

# Batches stacked as (steps, N, ...), with N split over the mesh.
STACKED = PartitionSpec(None, BATCH_AXIS)


def make_train_step(
    config: ConfigDict,
    model: Classifier,
    total_steps: int,
    standardize: Callable[[jax.Array], jax.Array] | None = None,
) -> TrainStep:
    """A pure function `(state, batch) -> (state, metrics)`, ready for `jax.jit`.

    With copies in the head alone it minimises Eq. 3 of Littwin and Wolf. With copies elsewhere it
    draws one path for the batch and minimises Eq. 6. Inside a `shard_map` over an axis named
    "batch", it averages over that axis.

    Args:
        config: Its `train`, `multiverse`, `augment` and `finetune` sections are read.
        model: From `build_model`.
        total_steps: The length of the schedule.
        standardize: Turns a batch's images into floats. Without it they must be floats already.
    """
    optimizer, schedule = make_optimizer(config, total_steps), make_schedule(config, total_steps)
    every_head = head_copies(config) > 1
    strength, flip, shift = config.multiverse.penalty, config.augment.flip, config.augment.shift

    def objective(
        trained: Any, state: TrainState, images: jax.Array, labels: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, tuple[Any, Metrics]]:
        params = {**state.params, **trained}
        path_key, dropout_key = jax.random.split(key)
        path = {"head": None} if every_head else draw_path(path_key, model.copies)
        logits, changed = model.apply(
            {"params": params, "batch_stats": state.batch_stats},
            images,
            train=True,
            path=path,
            method=model.each_head if every_head else None,
            rngs={"dropout": dropout_key},
            mutable="batch_stats",
        )
        logits = jnp.reshape(logits, (-1, len(labels), model.num_classes))
        loss = multiverse_loss(logits, labels, smoothing=config.train.label_smoothing)
        metrics = {"loss": loss, "error": jnp.mean(logits.mean(0).argmax(-1) != labels)}
        if path:
            metrics["penalty"] = total_penalty(params, path)
            loss += strength * metrics["penalty"]
        return loss, (changed.get("batch_stats", {}), metrics)

    def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        images = standardize(batch["image"]) if standardize else batch["image"]
        if not jnp.issubdtype(images.dtype, jnp.floating):
            raise UserError(
                f"Images are {images.dtype}. Pass standardised floats, or `standardize`."
            )
        augment_key, key = jax.random.split(jax.random.fold_in(state.key, state.step))
        images = augment(images, example_keys(augment_key, len(images)), flip, shift)
        trained = trainable(config, state.params)
        gradients, (batch_stats, metrics) = jax.grad(objective, has_aux=True)(
            trained, state, images, batch["label"], key
        )
        if axis := batch_axis():
            gradients, metrics = jax.lax.pmean((gradients, metrics), axis)
        metrics["learning_rate"] = jnp.asarray(schedule(state.step))
        if model.copies:
            metrics["mean_abs_cosine"] = largest_cosine(state.params, model.copies)
        updates, opt_state = optimizer.update(gradients, state.opt_state, trained)
        params = {**state.params, **optax.apply_updates(trained, updates)}
        return TrainState(state.step + 1, state.key, params, batch_stats, opt_state), metrics

    return train_step


def draw_path(key: jax.Array, copies: Mapping[str, int]) -> CopyPath:
    """One uniformly drawn copy for each layer that has copies."""
    return {
        layer: jax.random.randint(jax.random.fold_in(key, index), (), 0, copies[layer])
        for index, layer in enumerate(sorted(copies))
    }


def on_mesh(train_step: TrainStep, mesh: Mesh) -> jax.stages.Wrapped:
    """Jits a step to run through `STACKED` batches, data-parallel, with its state donated.

    The metrics come back stacked too.
    """

    def run(state: TrainState, batches: Batch) -> tuple[TrainState, Metrics]:
        if len(batches["label"]) > 1:
            return jax.lax.scan(train_step, state, batches)
        # Even a scan of one step would put a loop around the convolutions.
        state, metrics = train_step(state, {name: array[0] for name, array in batches.items()})
        return state, {name: value[None] for name, value in metrics.items()}

    whole = PartitionSpec()
    sharded = jax.shard_map(
        run, mesh=mesh, in_specs=(whole, STACKED), out_specs=whole, check_vma=False
    )
    return jax.jit(sharded, donate_argnums=0)


def steps_per_call(platform: str) -> int:
    """Accelerators are bound by launches. On a CPU a loop slows convolutions' gradients 40-fold."""
    return 1 if platform == "cpu" else 32
