"""What a run will do, checked and compiled before anything is written."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping

import jax
from jax.sharding import Mesh, NamedSharding
from ml_collections import ConfigDict

from multiverse_jax.data.balancing import strata
from multiverse_jax.data.batches import BatchOrder
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.devices import batch_mesh, replicated
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.pairs import draw_pairs
from multiverse_jax.inference.forward import FeaturedSplit
from multiverse_jax.inference.model import Model
from multiverse_jax.models.classifier import Classifier, Variables, build_model, for_any_backend
from multiverse_jax.models.vetting import vetted_shapes
from multiverse_jax.training import capacity, hosts
from multiverse_jax.training.augmenting import make_augment
from multiverse_jax.training.distilling import Teaching
from multiverse_jax.training.feed import (
    Feed,
    bytes_of,
    device_feed,
    row_shape,
    stream_feed,
    training_examples,
)
from multiverse_jax.training.finetuning import with_base_weights, with_features, with_fitted_head
from multiverse_jax.training.parts import create_state, make_train_step
from multiverse_jax.training.setup import Setup
from multiverse_jax.training.step import (
    STACKED,
    Augment,
    Batch,
    TrainState,
    TrainStep,
    on_mesh,
    steps_per_call,
)
from multiverse_jax.training.warm_start import starts_warm


@dataclasses.dataclass(frozen=True)
class CompiledRun:
    """A run that is ready to start.

    Attributes:
        base: The model that is fine-tuned, if there is one.
        template: The state's shapes and dtypes.
        runners: The compiled step, by the number of a feed's batches that it takes in one call.
        streamed: Whether batches are read from the cache, rather than from a copy on the devices.
        examples: What the batches are rows of.
    """

    config: ConfigDict
    dataset: Dataset
    base: Model | None
    order: BatchOrder
    total_steps: int
    mesh: Mesh
    model: Classifier
    template: TrainState
    runners: Mapping[int, jax.stages.Compiled]
    streamed: bool
    examples: Batch
    augment: Augment
    teaching: Teaching | None

    def new_state(self) -> TrainState:
        config, image_shape = self.config, self.dataset.preprocessing.image_shape
        create = functools.partial(create_state, config, self.model, image_shape, self.total_steps)
        if not self.base:
            return create()
        # In one program, the random weights that the base replaces are never compiled or drawn.
        warm = starts_warm(config)
        state = jax.jit(lambda base: with_base_weights(create(), base, warm))(self.base.variables)
        if not config.finetune.fit_head:
            return state
        return hosts.on_primary(
            lambda: jax.device_get(with_fitted_head(state, config, self.dataset))
        )

    def model_with(self, variables: Variables) -> Model:
        data = self.dataset
        return Model(self.config, variables, data.class_names, data.preprocessing, data.lineage)

    def feed(self, first_step: int) -> contextlib.AbstractContextManager[Feed]:
        if not self.streamed:
            return device_feed(self.examples, self.order, self.mesh)
        steps, read_ahead = range(first_step, self.total_steps), 8 + 2 * max(self.runners)
        return stream_feed(self.examples, self.order, self.mesh, steps, read_ahead)


def check_feasible(config: ConfigDict, dataset: Dataset) -> TrainState:
    """Refuses sizes that cannot work on any machine, and returns the state's shapes.

    It uses no device.
    """
    model = for_any_backend(build_model(config, len(dataset.class_names)))
    _check_sizes(config, dataset, model.trunk.smallest_image)
    image_shape = dataset.preprocessing.image_shape
    vetted_shapes(model, image_shape, training=True)
    return jax.eval_shape(lambda: create_state(config, model, image_shape, total_steps=1))


def compile_run(setup: Setup) -> CompiledRun:
    config, dataset, base = setup.config, setup.dataset, setup.base
    template = check_feasible(config, dataset)
    if base and config.finetune.freeze:
        dataset = with_features(dataset, base, config)
    train, examples = config.train, training_examples(dataclasses.replace(setup, dataset=dataset))
    model, total_steps = build_model(config, len(dataset.class_names)), setup.total_steps
    labels = examples["label"].argmax(axis=1) if setup.teaching else examples["label"]
    order = BatchOrder(len(labels), train.batch_size, config.seed, strata(labels, train.balanced))
    featured, image_shape = (
        isinstance(dataset.train, FeaturedSplit),
        dataset.preprocessing.image_shape,
    )
    stepped = model.clone(takes_features=featured)
    devices = capacity.devices_worth_using(stepped, image_shape, train.batch_size)
    mesh = batch_mesh(train.batch_size, devices)
    if train.precision == "bfloat16":
        capacity.warn_if_bfloat16_is_slow()
    # Beside the state there are its gradients, and its copy for a checkpoint.
    needed = 3 * capacity.tree_bytes(template)
    capacity.require_memory(needed, mesh, "This model", "Make it smaller, as with model.maps.")

    standardize = None if featured else dataset.preprocessing.apply
    augment = make_augment(config, model.num_classes, image_shape[:2])
    train_step = make_train_step(
        config, stepped, total_steps, standardize, augment=_as_it_is if featured else augment
    )
    step = on_mesh(_on_flat_rows(train_step, examples), mesh, model.trunk.takes_shares)
    state = jax.tree.map(lambda leaf: leaf.update(sharding=replicated(mesh)), template)
    stacked = functools.partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, STACKED))
    runners, many = {}, steps_per_call(jax.default_backend())
    # No call goes past a validation, a checkpoint or the end.
    longest = min(order.steps_per_epoch, train.checkpoint_every, total_steps)
    for count in {1, many if many <= longest else 1}:
        batches = {
            name: stacked((count, train.batch_size, *row_shape(array)), array.dtype)
            for name, array in examples.items()
        }
        runners[count] = step.lower(state, batches).compile()
    used = max(map(capacity.step_bytes, runners.values()))
    capacity.require_memory(
        used,
        mesh,
        "A training step",
        "Lower train.batch_size, data.image_size or the model's size.",
    )
    streamed = _must_stream(train.feed, bytes_of(examples), used, mesh)
    return CompiledRun(
        config,
        dataset,
        base,
        order,
        total_steps,
        mesh,
        model,
        template,
        runners,
        streamed,
        examples,
        augment,
        setup.teaching,
    )


def _on_flat_rows(train_step: TrainStep, examples: Batch) -> TrainStep:
    shapes = {name: (-1, *array.shape[1:]) for name, array in examples.items()}
    return lambda state, batch: train_step(
        state, {name: rows.reshape(shapes[name]) for name, rows in batch.items()}
    )


def _as_it_is(key: jax.Array, batch: Batch) -> Batch:
    return batch


def _check_sizes(config: ConfigDict, dataset: Dataset, smallest_image: int) -> None:
    if config.train.batch_size > len(dataset.train):
        raise UserError(
            f"train.batch_size is {config.train.batch_size:,}, but there are only "
            f"{len(dataset.train):,} training images. Lower it."
        )
    height, width, _ = dataset.preprocessing.image_shape
    if min(height, width) < smallest_image:
        raise UserError(
            f"The images are {height}×{width}, but this trunk's pooling needs at least "
            f"{smallest_image}×{smallest_image}. Raise data.image_size or change the trunk."
        )
    if config.augment.shift >= min(height, width):
        raise UserError(f"augment.shift would move {height}×{width} images out of view. Lower it.")
    # The target is first used after training, which is too late to learn that it has no pairs.
    target = dataset.target
    if target and not target.pairs and len(set(draw_pairs(target.labels)[-1])) < 2:
        raise UserError("The target has too few pairs to score. Give its classes more images.")


def _must_stream(feed: str, data_bytes: int, used: int, mesh: Mesh) -> bool:
    if jax.process_count() > 1:
        return True
    if feed == "auto":
        return not capacity.data_fits(data_bytes, used, mesh)
    if feed == "device":
        capacity.require_memory(data_bytes + used, mesh, "The data", "Set train.feed=stream.")
    return feed == "stream"
