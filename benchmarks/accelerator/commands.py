"""The checks that run commands as a user would. This process leaves the accelerator to them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.numpy

from multiverse_jax.runs import RunFolder

# For one command. Only one that hangs should reach it.
_MOST_SECONDS = 600
_LINES_OF_AN_ERROR = 30
_CLASSES = 4
_FULL = {"train.steps": 3200}
_TINY = {
    "model.maps": 8,
    "model.early_maps": 4,
    "model.early_steps": 1,
    "model.steps": 1,
    "train.steps": 800,
    "train.batch_size": 16,
    "train.muon_rate": 0,
}


class CheckFailedError(Exception):
    """Its text goes into the report."""


class Commands:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.on_cpu = scratch, False
        self.environment = os.environ | {
            "MULTIVERSE_JAX_CACHE": str(scratch / "cache"),
            "JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }

    def machine(self) -> str:
        text = self.on_device("machine")
        self.on_cpu = "Backend: cpu" in text
        if self.on_cpu:
            print(notice := "JAX finds no accelerator, so this checks the CPU, at a tiny size.")
            text += notice
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv"]
            text += "\n" + self._run(query)
        return text

    def on_device(self, check: str) -> str:
        words = ["benchmarks.accelerator.on_device", check, str(self.scratch / "whole")]
        return self._run([sys.executable, "-m", *words])

    def train(self) -> str:
        result = json.loads(self._run(self._command("train", "whole")))
        keys = "steps", "seconds", "images_per_second", "validation_error", "product_precision"
        text = "\n".join(f"{key}: {result[key]}" for key in keys)
        _require(result["validation_error"] < 0.2, f"{text}\nIt should have learnt these images.")
        return text

    def resume(self) -> str:
        command, folder = self._command("train", "stopped"), RunFolder(self.scratch / "stopped")
        self._run(command, stop_at=folder.metrics_file, status=128 + signal.SIGINT)
        result = json.loads(self._run(command))
        whole_file = RunFolder(self.scratch / "whole").model_file
        _require(whole_file.exists(), "There is no whole run to compare with.")
        whole, resumed = map(safetensors.numpy.load_file, (whole_file, folder.model_file))
        difference = max(float(np.abs(whole[name] - resumed[name]).max()) for name in whole)
        text = (
            f"validation_error: {result['validation_error']}\n"
            f"Largest difference from the whole run's weights: {difference:.1e}"
        )
        # An accelerator may add in another order each time, so there no two runs need be equal.
        _require(result["validation_error"] < 0.2 and not (self.on_cpu and difference), text)
        return text

    def sweep(self) -> str:
        def compiled_steps() -> int:
            return len(list(self.scratch.glob("compiled/jit_run-*-cache")))

        before = compiled_steps()
        words = [*self._command("sweep", "sweep"), "--vary=seed=1,2", "--workers=2"]
        trials, added = json.loads(self._run(words))["trials"], compiled_steps() - before
        text = f"Trials: {trials}\nTrain steps added to the compilation cache: {added}"
        # Seeds share their programs. On an accelerator there are two: of one step, and of many.
        _require(trials == {"finished": 2} and added <= (1 if self.on_cpu else 2), text)
        return text

    def _command(self, name: str, workdir: str) -> list[str]:
        if not (data := self.scratch / "images.npz").exists():
            _write_images(data, *((256, 8) if self.on_cpu else (20_000, 32)))
        settings = {"data.name": "custom", "data.path": data, **(_TINY if self.on_cpu else _FULL)}
        words = [name, "--config=cifar10_micro:small", f"--workdir={self.scratch / workdir}"]
        words += [f"--config.{field}={value}" for field, value in settings.items()]
        return [sys.executable, "-m", "multiverse_jax", *words, "--json"]

    def _run(self, command: list[str], stop_at: Path | None = None, status: int = 0) -> str:
        """Its output. It gets a Ctrl-C once the file `stop_at` has content."""
        out, errors = self.scratch / "stdout", self.scratch / "stderr"
        deadline = time.monotonic() + _MOST_SECONDS
        with out.open("wb") as stdout, errors.open("wb") as stderr:
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=self.environment)
        try:
            while process.poll() is None and time.monotonic() < deadline:
                if stop_at and stop_at.exists() and stop_at.stat().st_size:
                    process.send_signal(signal.SIGINT)
                    stop_at = None
                time.sleep(0.02)
            ended = process.poll()
        finally:
            process.kill()
            process.wait()
        text, lines = (
            out.read_text(errors="replace"),
            errors.read_text(errors="replace").splitlines(),
        )
        how = "ran out of time" if ended is None else f"ended with status {ended}, not {status}"
        details = [text, f"{' '.join(command)}\nThis {how}.", *lines[-_LINES_OF_AN_ERROR:]]
        _require(ended == status, "\n".join(details))
        return text


def _require(holds: bool, text: str) -> None:
    if not holds:
        raise CheckFailedError(text)


def _write_images(file: Path, count: int, side: int) -> None:
    """Noise on a colour for each class, which any run that works can learn."""
    random = np.random.default_rng(0)
    labels, colours = np.arange(count) % _CLASSES, random.uniform(64, 192, (_CLASSES, 1, 1, 3))
    noise = random.integers(-60, 60, (count, side, side, 3), np.int16)
    np.savez(
        file, x_train=(colours.astype(np.int16)[labels] + noise).astype(np.uint8), y_train=labels
    )
