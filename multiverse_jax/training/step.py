"""The train state, the one step that changes it, and that step's jitted form on a mesh."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

from multiverse_jax.devices import usable_cores
from multiverse_jax.errors import UserError
from multiverse_jax.inference.forward import UNDIVIDED_LOOPS, over_devices
from multiverse_jax.layers.batch import BATCH_AXIS, batch_axis
from multiverse_jax.layers.storing import stored
from multiverse_jax.models.classifier import (
    Classifier,
    Variables,
    initial_variables,
    largest_cosine,
    total_penalty,
)
from multiverse_jax.models.trunk import (
    EARLIER_STEPS,
    LOSSES,
    CopyPath,
    earlier_steps,
    sown_losses,
    step_names,
)

# "image" (N, H, W, C), and "label": class numbers (N,) or probabilities (N, classes).
# To match another model, it also has an "embedding" (N, D) to aim at.
Batch = Mapping[str, Any]
Metrics = dict[str, jax.Array]
TrainStep = Callable[["TrainState", Batch], tuple["TrainState", Metrics]]
# From a random key and a batch of standardised images to another batch.
Augment = Callable[[jax.Array, Batch], Batch]
# From the logits (k, N, classes) and a batch's labels to a scalar.
Loss = Callable[[jax.Array, jax.Array], jax.Array]

# Batches stacked as (steps, N, ...), with N split over the mesh.
STACKED = PartitionSpec(None, BATCH_AXIS)


@flax.struct.dataclass
class TrainState:
    """A pytree of arrays. `key` never changes: each step folds its number into it.

    `average` is the moving average of the variables, if `train.average` asks for one.
    """

    step: jax.Array
    key: jax.Array
    params: Any
    batch_stats: Any
    opt_state: optax.OptState
    average: Variables | None = None

    @property
    def variables(self) -> Variables:
        """What `model.apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}

    @property
    def outcome(self) -> Variables:
        """The variables to validate and keep: the averaged ones, if there are any."""
        return self.average or self.variables


def moving_average(state: TrainState, decay: float) -> Variables:
    """`state.average`, moved towards the variables. Early on it forgets faster than `decay`."""
    share = 1 - jnp.minimum(decay, state.step / (state.step + 9))

    def move(old: jax.Array, new: jax.Array) -> jax.Array:
        # In this form a weight that is frozen stays exactly as it is.
        floating = jnp.issubdtype(new.dtype, jnp.floating)
        return (old + share * (new - old)).astype(new.dtype) if floating else new

    return jax.tree.map(move, state.average, state.variables)


def trainable(model: Classifier, params: Any) -> Any:
    """The parameters that the optimiser sees."""
    return {name: part for name, part in params.items() if name != "trunk" or not model.frozen}


def initial_state(
    model: Classifier,
    optimizer: optax.GradientTransformation,
    image_shape: tuple[int, int, int],
    seed: int,
    averaged: bool,
) -> TrainState:
    # Under jit the forward pass that `init` makes is never run.
    @jax.jit
    def create(key: jax.Array) -> TrainState:
        init_key, train_key = jax.random.split(key)
        variables = initial_variables(model, init_key, image_shape)
        trained = trainable(model, variables["params"])
        state = TrainState(
            step=jnp.zeros((), jnp.int32),
            key=train_key,
            params=variables["params"],
            batch_stats=variables.get("batch_stats", {}),
            opt_state=optimizer.init(trained),
        )
        return dataclasses.replace(state, average=state.variables) if averaged else state

    return create(jax.random.PRNGKey(seed))


@dataclasses.dataclass(frozen=True)
class Parts:
    """What a step is made of, beside the model.

    Attributes:
        penalty: λ, which multiplies the overlap between copies.
        standardize: Turns a batch's images into floats. Without it they must be floats already.
        schedule: The optimiser's learning rate, if that is to be among the metrics.
        average: The decay of the moving average, in a state that has one.
        match_weight: Multiplies the mean squared difference from a batch's "embedding".
    """

    optimizer: optax.GradientTransformation
    augment: Augment
    loss: Loss
    penalty: float
    standardize: Callable[[jax.Array], jax.Array] | None = None
    schedule: optax.Schedule | None = None
    average: float = 0.0
    match_weight: float = 0.0


def step_of(model: Classifier, parts: Parts) -> TrainStep:
    every_head = list(model.copies) == ["head"]

    def objective(
        trained: Any, state: TrainState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, tuple[Any, Metrics]]:
        params, labels = {**state.params, **trained}, batch["label"]
        path_key, dropout_key = jax.random.split(key)
        path = {"head": None} if every_head else draw_path(path_key, model.copies)

        def outputs(module: Classifier, x: jax.Array, train: bool = False) -> tuple[Any, Any]:
            z = module.embed(x, train, path)
            return z, module.head.each(z) if every_head else module.classify(z, path)[None]

        (embeddings, logits), changed = model.apply(
            {"params": params, "batch_stats": state.batch_stats},
            batch["image"],
            train=True,
            # Flax takes any other stream that a trunk asks for from "params".
            rngs={"dropout": dropout_key, "params": jax.random.fold_in(dropout_key, 0)},
            mutable=("batch_stats", LOSSES, EARLIER_STEPS),
            method=outputs,
        )
        loss = parts.loss(logits, labels)
        classes = labels.argmax(-1) if jnp.issubdtype(labels.dtype, jnp.floating) else labels
        metrics = {"loss": loss, "error": jnp.mean(logits.mean(0).argmax(-1) != classes)}
        if earlier := earlier_steps(changed):
            top = model.clone(takes_features=True)
            each = (top.apply({"params": params}, step, method=outputs)[1] for step in earlier)
            by_step = [*(parts.loss(jnp.asarray(some), labels) for some in each), loss]
            names = [f"loss/{name}" for name in step_names(changed)]
            metrics |= dict(zip(names, by_step, strict=True))
            # A mean, so that the learning rate need not change with the depth.
            loss = jnp.stack(by_step).mean()
        for name, value in sown_losses(changed).items():
            metrics[f"loss/{name}"] = value
            loss += value
        if parts.match_weight and "embedding" in batch:
            metrics["mismatch"] = jnp.square(embeddings - batch["embedding"]).mean()
            loss += parts.match_weight * metrics["mismatch"]
        if path:
            metrics["penalty"] = total_penalty(model, params, path)
            loss += parts.penalty * metrics["penalty"]
        return loss, (changed.get("batch_stats", {}), metrics)

    def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        images = parts.standardize(batch["image"]) if parts.standardize else batch["image"]
        if not jnp.issubdtype(images.dtype, jnp.floating):
            raise UserError(
                f"Images are {images.dtype}. Pass standardised floats, or `standardize`."
            )
        augment_key, key = jax.random.split(jax.random.fold_in(state.key, state.step))
        batch = parts.augment(augment_key, {**batch, "image": images})
        if jax.default_backend() == "cpu":
            # Fused with the first layer's copies, resampling would take several times as long.
            batch = {**batch, "image": stored(batch["image"])}
        trained = trainable(model, state.params)
        gradients, (batch_stats, metrics) = jax.grad(objective, has_aux=True)(
            trained, state, batch, key
        )
        if axis := batch_axis():
            gradients, metrics = jax.lax.pmean((gradients, metrics), axis)
        if parts.schedule:
            metrics["learning_rate"] = jnp.asarray(parts.schedule(state.step))
        if model.copies:
            metrics["mean_abs_cosine"] = largest_cosine(model, state.params)
        updates, opt_state = parts.optimizer.update(gradients, state.opt_state, trained)
        params = {**state.params, **optax.apply_updates(trained, updates)}
        state = TrainState(state.step + 1, state.key, params, batch_stats, opt_state, state.average)
        if state.average:
            state = dataclasses.replace(state, average=moving_average(state, parts.average))
        return state, metrics

    return train_step


def draw_path(key: jax.Array, copies: Mapping[str, int]) -> CopyPath:
    """One uniformly drawn copy for each layer that has copies."""
    return {
        layer: jax.random.randint(jax.random.fold_in(key, index), (), 0, copies[layer])
        for index, layer in enumerate(sorted(copies))
    }


def on_mesh(train_step: TrainStep, mesh: Mesh, takes_shares: bool = True) -> jax.stages.Wrapped:
    """Jits a step to run through `STACKED` batches, data-parallel, with its state donated.

    The metrics come back stacked too. `takes_shares` is the trunk's.
    """

    def run(state: TrainState, batches: Batch) -> tuple[TrainState, Metrics]:
        if len(batches["label"]) > 1:
            return jax.lax.scan(train_step, state, batches)
        # Even a scan of one step would put a loop around the convolutions.
        state, metrics = train_step(state, {name: array[0] for name, array in batches.items()})
        return state, {name: value[None] for name, value in metrics.items()}

    whole = PartitionSpec()
    fills_the_cores = mesh.devices.flat[0].platform == "cpu" and mesh.size >= usable_cores()
    options = {
        "donate_argnums": 0,
        "compiler_options": UNDIVIDED_LOOPS if fills_the_cores else None,
    }
    return over_devices(run, mesh, (whole, STACKED), whole, takes_shares, **options)


def steps_per_call(platform: str) -> int:
    """Accelerators are bound by launches. On a CPU a loop slows convolutions' gradients 40-fold."""
    return 1 if platform == "cpu" else 32
