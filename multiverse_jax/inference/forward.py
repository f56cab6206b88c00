"""The forward pass over any number of images, in batches of a few fixed sizes."""

import collections
import functools
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.devices import batch_mesh, replicated
from multiverse_jax.layers.batch import BATCH_AXIS
from multiverse_jax.models.classifier import Classifier, Variables
from multiverse_jax.models.trunk import Path

_SMALLEST_BATCH = 8
LARGEST_BATCH = 1024


def forward_batches(
    classifier: Classifier,
    preprocessing: Preprocessing,
    variables: Variables,
    images: np.ndarray,
    path: Path,
    each_head: bool = False,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields embeddings (n, D) and log-probabilities (n, heads, classes) for each image once.

    There is one head, the one on `path`, unless `each_head` asks for all its copies.
    """
    size = _batch_size(len(images), preprocessing)
    mesh = batch_mesh(size, jax.local_devices())
    forward = _jitted(classifier, preprocessing, mesh, each_head)
    variables = jax.device_put(variables, replicated(mesh))
    split = NamedSharding(mesh, PartitionSpec(BATCH_AXIS))
    running: collections.deque = collections.deque()

    def finish() -> tuple[np.ndarray, np.ndarray]:
        count, (embeddings, log_probabilities) = running.popleft()
        return np.asarray(embeddings)[:count], np.asarray(log_probabilities)[:count]

    # No images still make one batch, which gives the outputs their shapes.
    for first in range(0, max(len(images), 1), size):
        batch = images[first : first + size]
        padded = np.pad(batch, [(0, size - len(batch)), (0, 0), (0, 0), (0, 0)])
        running.append((len(batch), forward(variables, jax.device_put(padded, split), dict(path))))
        if len(running) > 2:
            yield finish()
    while running:
        yield finish()


def _batch_size(count: int, preprocessing: Preprocessing) -> int:
    """A power of two, so that few sizes are ever compiled."""
    pixels = 2**17 if jax.default_backend() == "cpu" else 2**20
    most = min(pixels // (preprocessing.height * preprocessing.width), LARGEST_BATCH)
    return max(_SMALLEST_BATCH, 1 << (min(count, most) - 1).bit_length())


@functools.lru_cache(maxsize=8)
def _jitted(
    classifier: Classifier, preprocessing: Preprocessing, mesh: Mesh, each_head: bool
) -> jax.stages.Wrapped:
    def outputs(module: Classifier, images: jax.Array, path: Path) -> tuple[jax.Array, jax.Array]:
        embeddings = module.embed(preprocessing.apply(images), path=path)
        if each_head:
            logits = module.head.each(embeddings).swapaxes(0, 1)
        else:
            logits = module.classify(embeddings, path)[:, None]
        return embeddings, jax.nn.log_softmax(logits)

    def forward(variables: Variables, images: jax.Array, path: Path) -> tuple[jax.Array, jax.Array]:
        # Accelerators round float32 products by default, which would blur spectra and ranks.
        with jax.default_matmul_precision("highest"):
            return classifier.apply(variables, images, path, method=outputs)  # type: ignore[return-value]

    whole, split = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return jax.jit(
        jax.shard_map(
            forward, mesh=mesh, in_specs=(whole, split, whole), out_specs=split, check_vma=False
        )
    )
