"""Getting batches to the devices: from a copy that lives there, or streamed from the cache."""

import contextlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from multiverse_jax.data.batches import BatchOrder
from multiverse_jax.devices import replicated
from multiverse_jax.training.step import STACKED, Batch

# Given a first step and a count, the batches of those steps, stacked. Steps are asked for in order.
Feed = Callable[[int, int], Batch]


@contextlib.contextmanager
def device_feed(data: Batch, order: BatchOrder, mesh: Mesh) -> Iterator[Feed]:
    """Only row numbers cross to the devices."""
    data = jax.device_put({name: array[:] for name, array in data.items()}, replicated(mesh))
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
        return {name: array[rows] for name, array in data.items()}

    options = grain.ReadOptions(num_threads=4, prefetch_buffer_size=read_ahead)
    batches = iter(grain.MapDataset.source(steps).map(read).to_iter_dataset(options))

    def take(first: int, count: int) -> Batch:
        taken = [next(batches) for _ in range(count)]
        stacked = {name: np.stack([batch[name] for batch in taken]) for name in taken[0]}
        return jax.make_array_from_process_local_data(sharding, stacked)

    with contextlib.closing(batches):
        yield take
