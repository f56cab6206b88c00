"""Memory and waiting when a set of CASIA-WebFace's size streams from the cache. Linux only.

python -m benchmarks.streaming [--fraction=0.1]

It needs 6 GB of temporary disk space at full size.
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

import multiverse_jax as mv
from benchmarks.whole_run import bare_rate, step_rate
from multiverse_jax import process
from multiverse_jax.cli import flags
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.training.compiled import compile_run
from multiverse_jax.training.setup import Setup, set_up

IMAGES, PEOPLE, DISTINCT_IMAGES = 494_414, 10_575, 2_000
# A step this quick asks for batches some twenty times as often as the scratch net's does.
TINY_TRUNK = {"model.name": "small", "model.maps": 2, "multiverse.copies": 1, "train.steps": 500}


class PeakMemory(threading.Thread):
    """The largest resident memory so far, leaving out mapped files."""

    gigabytes = 0.0

    def run(self) -> None:
        while True:
            status = Path("/proc/self/status").read_text()
            kibibytes = int(status.partition("RssAnon:")[2].split()[0])
            self.gigabytes = max(self.gigabytes, kibibytes * 1024 / 1e9)
            time.sleep(0.05)


def generate(root: Path, images: int, people: int) -> None:
    """A folder for each person. The files are hard links to a few distinct ones, to save time."""
    random = np.random.default_rng(0)
    for number in range(DISTINCT_IMAGES):
        blots = Image.fromarray(random.integers(0, 256, (12, 12), np.uint8))
        blots.resize((100, 100)).save(root / f"{number}.jpg")
    for person in range(people):
        (root / "faces" / f"{person:07}").mkdir(parents=True)
    for number in range(images):
        link = root / "faces" / f"{number % people:07}" / f"{number}.jpg"
        link.hardlink_to(root / f"{number % DISTINCT_IMAGES}.jpg")


def evict(cache: Path) -> None:
    """Drops the cache from the system's memory, so that batches come from the disk."""
    for path in cache.rglob("*.npy"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def streamed_over_bare(setup: Setup, calls: int) -> str:
    compiled, ratios = compile_run(setup), []
    count = max(compiled.runners)
    for repeat in range(3):
        bare = bare_rate(compiled, calls)
        steps = range(repeat * calls * count, (repeat + 1) * calls * count, count)
        with compiled.feed(steps[0]) as feed:
            ratios.append(step_rate(compiled, lambda step: feed(step, count), steps) / bare)
    spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
    return f"{statistics.median(ratios):.2f} ({spread}) of {bare:,.0f} images/s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1.0, help="of the images and people")
    flags.CPU_DEVICES.add_to(parser)
    arguments = parser.parse_args()
    process.start(arguments.cpu_devices)
    peak = PeakMemory(daemon=True)
    peak.start()

    def report(text: str) -> None:
        print(f"{text}; peak memory so far {peak.gigabytes:.2f} GB", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        generate(root, round(IMAGES * arguments.fraction), round(PEOPLE * arguments.fraction))
        settings = {
            "data.path": root / "faces",
            "data.cache_dir": root / "cache",
            "train.feed": "stream",
        }
        config = mv.load_config("casia_multiverse", settings)
        tiny = mv.load_config("casia_multiverse", settings | TINY_TRUNK)
        for what in ("Decoding", "Reopening"):
            started = time.perf_counter()
            dataset = load_dataset(config.data)
            report(
                f"{what} {len(dataset.train):,} + validation: {time.perf_counter() - started:.0f} s"
            )
        evict(root / "cache")
        report(f"Tiny trunk, streamed / bare: {streamed_over_bare(set_up(tiny), 100)}")
        mv.train(tiny, root / "run")
        report("A whole run of the tiny trunk, with every image scored")
        # Last, since its work space hides what the data takes.
        evict(root / "cache")
        report(f"Scratch net, streamed / bare: {streamed_over_bare(set_up(config), 6)}")


if __name__ == "__main__":
    main()
