"""A run's examples, and their way to the devices: from a copy there, or streamed from the cache."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from multiverse_jax.data.batches import BatchOrder
from multiverse_jax.data.preprocessing import MIN_DEVIATION, Geometry, Preprocessing
from multiverse_jax.data.views import training_views
from multiverse_jax.devices import replicated
from multiverse_jax.inference.forward import FeaturedSplit
from multiverse_jax.training.distilling import targets
from multiverse_jax.training.matching import matching_targets
from multiverse_jax.training.setup import Setup
from multiverse_jax.training.step import STACKED, Augment, Batch

# Given a first step and a count, the batches of those steps, stacked. Steps are asked for in order.
# Each image is one flat row, since a TPU can pad a last axis of 3 channels many times over.
Feed = Callable[[int, int], Batch]

# Pictures that will be cropped are kept this much larger, so that a crop is not blurred much.
_MARGIN = 1.25
_SHEET_ROWS, _SHEET_DRAWS = 4, 7
# A TPU pads each row to a multiple of this many values.
_TPU_LANES = 128


@dataclasses.dataclass(frozen=True, eq=False)
class _Joined:
    """All of one array and then some rows of another. Both stay on the disk until they are read."""

    first: np.ndarray
    second: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.first) + len(self.rows), *self.first.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.first.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.arange(self.shape[0])[rows] if isinstance(rows, slice) else rows
        later, taken = rows >= len(self.first), np.empty((len(rows), *self.shape[1:]), self.dtype)
        taken[~later] = self.first[rows[~later]]
        taken[later] = self.second[self.rows[rows[later] - len(self.first)]]
        return taken


def training_examples(setup: Setup) -> Batch:
    """The arrays of a `Batch` with a row for each example, and "aspect" for whole pictures."""
    config, dataset, teaching = setup.config, setup.dataset, setup.teaching
    train, geometry = dataset.train, dataset.preprocessing.geometry
    if isinstance(train, FeaturedSplit):
        return {"image": train.features, "label": train.labels}
    examples: dict[str, Any] = {"image": train.images}
    if config.augment.resized_crop and geometry.fit == "crop":
        geometry = _whole(geometry)
        examples["image"], examples["aspect"] = training_views(dataset, geometry, config.data)
    if setup.matched:
        examples["embedding"] = matching_targets(setup.matched, config, dataset)
    if not teaching:
        return examples | {"label": train.labels}
    if unlabelled := teaching.teacher.unlabelled:
        images, aspects = unlabelled.views(geometry, config.data)
        extra = {"image": images, "aspect": aspects}
        examples = {n: _Joined(own, extra[n], teaching.extras) for n, own in examples.items()}
    return examples | {"label": targets(teaching, config, dataset)}


def row_shape(array: Any) -> tuple[int, ...]:
    """The shape in which a feed gives each example of this array."""
    return (math.prod(array.shape[1:]),) if len(array.shape) > 1 else ()


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), *row_shape(array))


def bytes_of(examples: Batch) -> int:
    """What a copy of them takes on a device."""
    unit = _TPU_LANES if jax.default_backend() == "tpu" else 1
    return sum(
        math.prod([array.shape[0], *(n + -n % unit for n in row_shape(array))])
        * array.dtype.itemsize
        for array in examples.values()
    )


def augmented_sheet(
    examples: Batch, plain: np.ndarray, augment: Augment, preprocessing: Preprocessing
) -> np.ndarray:
    """uint8 (rows, columns, H, W, C): a few `plain` images, each with some of its changes."""
    rows = np.unique(np.linspace(0, len(plain) - 1, _SHEET_ROWS).astype(int))
    batch = {name: array[np.tile(rows, _SHEET_DRAWS)] for name, array in examples.items()}
    # Whitened pictures would be hard to recognise.
    preprocessing = dataclasses.replace(preprocessing, whitening=())

    @jax.jit
    def changed(batch: Batch) -> jax.Array:
        standardised = {**batch, "image": preprocessing.apply(batch["image"])}
        return augment(jax.random.key(0), standardised)["image"]

    images = np.asarray(changed(batch)).reshape(_SHEET_DRAWS, len(rows), *plain.shape[1:])
    mean, std = 255 * np.array(preprocessing.mean), 255 * np.array(preprocessing.std)
    if preprocessing.standardize == "image":
        mean, std = (f(plain[rows], axis=(1, 2, 3), keepdims=True) for f in (np.mean, np.std))
    pixels = (images * np.maximum(std, 255 * MIN_DEVIATION) + mean).round().clip(0, 255)
    return np.concatenate([plain[rows][None], pixels.astype(np.uint8)]).swapaxes(0, 1)


def _whole(geometry: Geometry) -> Geometry:
    height, width = (round(_MARGIN * side) for side in (geometry.height, geometry.width))
    return dataclasses.replace(geometry, height=height, width=width, fit="stretch")


@contextlib.contextmanager
def device_feed(data: Batch, order: BatchOrder, mesh: Mesh) -> Iterator[Feed]:
    """Only row numbers cross to the devices."""
    data = jax.device_put({name: _flat(array[:]) for name, array in data.items()}, replicated(mesh))
    sharding = NamedSharding(mesh, STACKED)
    gather = jax.jit(
        lambda data, rows: {name: array[rows] for name, array in data.items()},
        in_shardings=(replicated(mesh), sharding),
        out_shardings=sharding,
    )
    yield lambda first, count: gather(
        data, np.stack([order.rows(step) for step in range(first, first + count)])
    )


@contextlib.contextmanager
def stream_feed(
    data: Batch, order: BatchOrder, mesh: Mesh, steps: range, read_ahead: int
) -> Iterator[Feed]:
    """Grain reads ahead in threads, and each host reads only its own share of a batch."""
    import grain

    sharding = NamedSharding(mesh, STACKED)

    def read(step: int) -> Batch:
        rows = np.split(order.rows(step), jax.process_count())[jax.process_index()]
        return {name: _flat(array[rows]) for name, array in data.items()}

    options = grain.ReadOptions(num_threads=4, prefetch_buffer_size=read_ahead)
    batches = iter(grain.MapDataset.source(steps).map(read).to_iter_dataset(options))

    def take(first: int, count: int) -> Batch:
        taken = [next(batches) for _ in range(count)]
        stacked = {name: np.stack([batch[name] for batch in taken]) for name in taken[0]}
        return jax.make_array_from_process_local_data(sharding, stacked)

    with contextlib.closing(batches):
        yield take
