"""Images a second of whole runs, validation and checkpoints included, against the bare step's.

python -m benchmarks.whole_run [--config=NAME] [--config.FIELD=VALUE]
"""

import argparse
import collections
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import jax
import numpy as np

from multiverse_jax import process
from multiverse_jax.cli import flags
from multiverse_jax.config import checked_config
from multiverse_jax.devices import replicated
from multiverse_jax.training.compiled import CompiledRun, compile_run
from multiverse_jax.training.loop import CALLS_IN_FLIGHT
from multiverse_jax.training.run import run
from multiverse_jax.training.setup import set_up
from multiverse_jax.training.step import Batch, Metrics


def step_rate(compiled: CompiledRun, batches: Callable[[int], Batch], steps: range) -> float:
    """Images a second of the compiled step alone, given the batches that start at each step."""
    count = steps.step
    state = jax.device_put(compiled.new_state(), replicated(compiled.mesh))
    state, _ = jax.block_until_ready(compiled.runners[count](state, batches(steps[0])))
    queued: collections.deque[Metrics] = collections.deque()
    started = time.perf_counter()
    for step in steps[1:]:
        state, metrics = compiled.runners[count](state, batches(step))
        queued.append(metrics)
        if len(queued) > CALLS_IN_FLIGHT:
            jax.block_until_ready(queued.popleft())
    jax.block_until_ready(state)
    return len(steps[1:]) * count * compiled.order.batch_size / (time.perf_counter() - started)


def bare_rate(compiled: CompiledRun, calls: int) -> float:
    """`step_rate` on one batch that is already on the devices."""
    count = max(compiled.runners)
    with compiled.feed(0) as feed:
        batch = feed(0, count)
    return step_rate(compiled, lambda _: batch, range(0, calls * count, count))


def main() -> None:
    argv = ["--config=svhn_tied:small", "--config.train.epochs=3", *sys.argv[1:]]
    parser = argparse.ArgumentParser(description=__doc__)
    flags.add_config(parser, argv)
    flags.CPU_DEVICES.add_to(parser)
    parser.add_argument("--images", type=int, default=63_082, help="generated 32×32 images")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(argv)
    process.start(arguments.cpu_devices)

    random = np.random.default_rng(0)
    images = random.integers(0, 256, (arguments.images, 32, 32, 3), np.uint8)
    labels = random.integers(0, 10, arguments.images)
    data = {"x_train": images, "y_train": labels, "x_test": images[:128], "y_test": labels[:128]}
    with tempfile.TemporaryDirectory() as scratch:
        config = checked_config(flags.config_from(arguments), {"data.cache_dir": scratch})
        compiled = compile_run(set_up(config, data))
        ratios, before = [], bare_rate(compiled, 200)
        for repeat in range(arguments.repeats):
            whole = run(config, f"{scratch}/{repeat}", data).result["images_per_second"]
            after = bare_rate(compiled, 200)
            ratios.append(2 * whole / (before + after))
            print(f"bare {before:,.0f}, whole run {whole:,.0f}, bare {after:,.0f} images/s")
            before = after
    print(f"whole / bare: {statistics.median(ratios):.3f} ({min(ratios):.3f}–{max(ratios):.3f})")


if __name__ == "__main__":
    main()
