"""The forward pass over any number of images, in batches of a few fixed sizes."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from multiverse_jax.data.dataset import Split
from multiverse_jax.data.inputs import FileImages
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.devices import batch_mesh, local_devices, replicated, usable_cores
from multiverse_jax.layers.batch import BATCH_AXIS
from multiverse_jax.models.classifier import Classifier, Variables
from multiverse_jax.models.trunk import CopyPath

_SMALLEST_BATCH = 8
LARGEST_BATCH = 1024
# Each holds a work space. XLA gives any further cores a share of each batch.
_MOST_THREADS = 8
# Where each core has its own batch, sharing out a loop would only move maps between their caches.
UNDIVIDED_LOOPS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

# What to compute with a classifier from standardised inputs, along a path.
Method = Callable[[Classifier, jax.Array, CopyPath], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Given to a model in place of images, these go straight to the layers above its trunk."""

    values: np.ndarray  # float32 (N, D)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FeaturedSplit(Split):
    features: np.ndarray

    def spread(self, most: int) -> "FeaturedSplit":
        sample = Split(self.features, self.labels).spread(most)
        images = super().spread(most).images
        return FeaturedSplit(images, sample.labels, features=sample.images)


# Images at the model's size, or its trunk's features of them.
Inputs = np.ndarray | FileImages | Features


def inputs_of(split: Split) -> np.ndarray | Features:
    """What a model is given for these images."""
    return Features(split.features) if isinstance(split, FeaturedSplit) else split.images


def embed_and_classify(
    module: Classifier, x: jax.Array, path: CopyPath
) -> tuple[jax.Array, jax.Array]:
    """Embeddings (n, D) and log-probabilities (n, 1, classes)."""
    embeddings = module.embed(x, path=path)
    return embeddings, jax.nn.log_softmax(module.classify(embeddings, path)[:, None])


def with_each_head(module: Classifier, x: jax.Array, path: CopyPath) -> tuple[jax.Array, jax.Array]:
    """Embeddings (n, D) and log-probabilities (n, copies of the head, classes)."""
    embeddings = module.embed(x, path=path)
    return embeddings, jax.nn.log_softmax(module.head.each(embeddings).swapaxes(0, 1))


def trunk_features(module: Classifier, x: jax.Array, path: CopyPath) -> jax.Array:
    return module.features(x, path=path)


def forward_batches(
    classifier: Classifier,
    preprocessing: Preprocessing,
    variables: Variables,
    inputs: Inputs,
    path: CopyPath,
    method: Method,
) -> Iterator[Any]:
    """Yields what `method` gives, as NumPy arrays that hold each input once."""
    if isinstance(inputs, Features):
        classifier, inputs = classifier.clone(takes_features=True), inputs.values
        variables = {"params": {n: p for n, p in variables["params"].items() if n != "trunk"}}
    devices = local_devices()
    on_cpu = devices[0].platform == "cpu"
    # A CPU is fastest with a small batch on each core. Threads do that in any process, whereas
    # several CPU devices would have to be asked for before JAX starts.
    threads = _cpu_threads() if on_cpu else 1
    size = _batch_size(len(inputs), math.prod(inputs.shape[1:-1]), on_cpu)
    mesh = batch_mesh(size, devices[:1] if on_cpu else devices)
    side_by_side = threads > 1 and len(inputs) > size
    forward = _jitted(classifier, preprocessing, mesh, method, side_by_side)
    if len(inputs) > size:
        variables = _placing(mesh)(jax.device_get(variables))
    running: collections.deque = collections.deque()

    def start(batch: np.ndarray) -> Any:
        padded = np.zeros((size, *batch.shape[1:]), batch.dtype)
        padded[: len(batch)] = batch
        return forward(variables, padded, dict(path))

    def compute(batch: np.ndarray) -> Any:
        return jax.block_until_ready(start(batch))

    def finish() -> Any:
        count, started = running.popleft()
        outputs = started.result() if isinstance(started, Future) else started
        return jax.tree.map(lambda array: np.asarray(array)[:count], outputs)

    for batch in _batches(inputs, size, threads):
        # The first is traced and compiled, which the caller should be able to debug and interrupt.
        in_thread = running and side_by_side
        running.append(
            (len(batch), _pool(threads).submit(compute, batch) if in_thread else start(batch))
        )
        if len(running) > 2 * threads:
            yield finish()
    while running:
        yield finish()


def _batch_size(count: int, pixels_each: int, on_cpu: bool) -> int:
    """A power of two, so that few sizes are ever compiled.

    On a CPU the work space should fit the cache, and stay under the 32 MB from which glibc hands
    freed memory back to the system, only to fault it in again for the next batch.
    """
    if count == 1:
        return 1
    most = min((2**15 if on_cpu else 2**20) // pixels_each, LARGEST_BATCH)
    fewest = _SMALLEST_BATCH // 2 if on_cpu and pixels_each > 2**15 else _SMALLEST_BATCH
    return max(fewest, 1 << (min(count, most) - 1).bit_length())


def _batches(inputs: np.ndarray | FileImages, size: int, at_once: int) -> Iterator[np.ndarray]:
    """Files are decoded several batches at once. No images still make a batch, for its shapes."""
    for first in range(0, max(len(inputs), 1), size * at_once):
        some = inputs[first : first + size * at_once]
        yield from np.split(some, range(size, len(some), size))


@functools.cache
def _cpu_threads() -> int:
    """Counting the cores takes as long as a small network's forward pass."""
    return min(usable_cores(), _MOST_THREADS)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "multiverse_jax")


@functools.cache
def _placing(mesh: Mesh) -> jax.stages.Wrapped:
    """Three times as fast as `device_put` for the many small arrays of a network."""
    return jax.jit(lambda variables: variables, out_shardings=replicated(mesh))


@functools.lru_cache(maxsize=8)
def _jitted(
    classifier: Classifier,
    preprocessing: Preprocessing,
    mesh: Mesh,
    method: Method,
    side_by_side: bool,
) -> jax.stages.Wrapped:
    def forward(variables: Variables, inputs: jax.Array, path: CopyPath) -> Any:
        # Accelerators round float32 products by default, which would blur spectra and ranks.
        with jax.default_matmul_precision("highest"):
            x = inputs if classifier.takes_features else preprocessing.apply(inputs)
            return classifier.apply(variables, x, path, method=method)

    whole, split = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    options = UNDIVIDED_LOOPS if side_by_side else None
    specs, takes_shares = (whole, split, whole), classifier.trunk.takes_shares
    return over_devices(forward, mesh, specs, split, takes_shares, compiler_options=options)


def over_devices(
    function: Callable[..., Any],
    mesh: Mesh,
    inputs: tuple[PartitionSpec, ...],
    outputs: PartitionSpec,
    takes_shares: bool,
    **options: Any,
) -> jax.stages.Wrapped:
    """Jits `function` with its arguments split over a mesh.

    One that `takes_shares` runs on each device's share. Any other sees whole arrays, and XLA splits
    its work, which is right for any code but would undo the tuning of our own convolutions.
    """
    if takes_shares:
        sharded = jax.shard_map(
            function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
        return jax.jit(sharded, **options)
    *given, result = (NamedSharding(mesh, spec) for spec in (*inputs, outputs))
    return jax.jit(function, in_shardings=tuple(given), out_shardings=result, **options)
