"""A run of 24 steps that uses every source of randomness: order, flips, shifts and paths."""

import dataclasses
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.runs import RunFolder
from multiverse_jax.training.monitor import Monitor

SETTINGS = {
    "data.name": "custom",
    "data.validation_fraction": 0.2,
    "data.target_classes": (3, 4),
    "augment.flip": True,
    "augment.shift": 1,
    "model.maps": 4,
    "model.layers": 2,
    "model.stem_size": 3,
    "model.pool_size": 2,
    "model.embedding": 6,
    "multiverse.copies": 2,
    "multiverse.at": ("stack", "head"),
    "train.epochs": 4,
    "train.batch_size": 8,
    "train.checkpoint_every": 5,
    "train.log_every": 4,
}

MAIN_WITHOUT_REPORT = """
import sys, multiverse_jax.training.finishing, multiverse_jax.cli.main
multiverse_jax.training.finishing.write_run_report = lambda path: None
sys.exit(multiverse_jax.cli.main.main())
"""


def tiny_arrays(seed=0):
    """Five classes of noisy 8×8 images, told apart by which row is bright."""
    random = np.random.default_rng(seed)
    arrays = {"class_names": np.array(["ant", "bee", "cat", "dog", "eel"])}
    for split, each in {"train": 20, "test": 7}.items():
        labels = np.repeat(np.arange(5), each)
        images = random.integers(0, 120, (len(labels), 8, 8, 3), np.uint8)
        images[np.arange(len(labels)), np.array([0, 4, 7, 2, 5])[labels]] += 130
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    return arrays


@dataclasses.dataclass(frozen=True)
class TinyRun:
    config_file: Path
    data_file: Path
    folder: RunFolder

    @classmethod
    def create(cls, root):
        np.savez(root / "tiny.npz", **tiny_arrays())
        paths = {"data.path": str(root / "tiny.npz"), "data.cache_dir": str(root / "cache")}
        (root / "tiny.json").write_text(json.dumps(SETTINGS | paths))
        return cls(root / "tiny.json", root / "tiny.npz", RunFolder(root / "run"))

    def at(self, workdir):
        return dataclasses.replace(self, folder=RunFolder(workdir))

    def train(self, overrides=None):
        return mv.train(mv.load_config(self.config_file, overrides), self.folder.path)

    def command(self, *flags):
        return ["train", f"--config={self.config_file}", f"--workdir={self.folder.path}", *flags]

    def start(self, *flags, prelude=""):
        """Runs the command in a process of its own, after the code in `prelude`."""
        code = prelude + MAIN_WITHOUT_REPORT
        return subprocess.Popen(
            [sys.executable, "-c", code, *self.command(*flags)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def result(self):
        return json.loads(self.folder.result_file.read_text())

    def checkpoints(self):
        return sorted(path.name for path in self.folder.checkpoints.iterdir())

    def losses(self):
        return {r["step"]: r["loss"] for r in self.folder.read_metrics() if "loss" in r}

    def contents(self):
        files = (path for path in self.folder.path.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if path.name != ".lock"}

    def assert_same_as(self, other):
        """Bit for bit: the chosen weights, every logged figure, and the result but for timings."""
        assert self.folder.model_file.read_bytes() == other.folder.model_file.read_bytes()
        assert self.folder.metrics_file.read_text() == other.folder.metrics_file.read_text()
        untimed = {"seconds": None, "images_per_second": None}
        assert self.result() | untimed == other.result() | untimed


def at_step(monkeypatch, step, action):
    """Calls `action` once, when the loop counts that many steps."""
    advance, counted = Monitor.advance, []

    def counting(monitor):
        advance(monitor)
        counted.append(None)
        if len(counted) == step:
            action()

    monkeypatch.setattr(Monitor, "advance", counting)


def interrupt(run, step, overrides=None):
    with pytest.MonkeyPatch.context() as patch:
        at_step(patch, step, lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match="saved"):
            run.train(overrides)
