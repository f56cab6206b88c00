"""Keeps what this version writes and offers, for later versions to be held to.

python -m tests.released.record
"""

import contextlib
import importlib.metadata
import itertools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import multiverse_jax as mv
from multiverse_jax.runs import RunFolder
from tests.data.scenes import noisy, scene
from tests.released.interface import interface
from tests.tiny import SETTINGS, TinyRun, interrupt, tiny_arrays


def record(release):
    release.mkdir()  # An earlier record is never replaced.
    (release / "interface.txt").write_text("".join(f"{line}\n" for line in interface()))
    arrays = tiny_arrays()
    np.savez_compressed(release / "tiny.npz", **arrays)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copy(release / "tiny.npz", "tiny.npz")
        Path("tiny.json").write_text(json.dumps(SETTINGS | {"data.path": "tiny.npz"}))
        run = TinyRun(Path("tiny.json"), Path("tiny.npz"), RunFolder("run"))
        interrupt(run, 18)
        _keep("run", release / "stopped", "15")
        model = run.train()
        _keep("run", release / "finished", "checkpoints", "figures", "report.html")
    images = arrays["x_test"]
    np.savez(release / "outputs.npz", predict=model.predict(images), embed=model.embed(images))
    mv.embed(model, images, output=release / "gallery.npz")
    labels = arrays["class_names"][arrays["y_train"]].tolist()
    enrolled = mv.enroll(model, arrays["x_train"], labels, output=release / "enrolled.safetensors")
    outputs = {"predict": enrolled.predict(images), "is_known": enrolled.is_known(images)}
    np.savez(release / "enrolled_outputs.npz", **outputs)
    _record_photos(release, images)
    for config_file in release.glob("*/config.json"):
        config = json.loads(config_file.read_text())
        config["data"]["path"] = Path(config["data"]["path"]).name
        config_file.write_text(json.dumps(config, indent=2) + "\n")


def _record_photos(release, images):
    """A run on related shots, whose splits any later grouping has to find again."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for thing, shot in itertools.product(range(16), range(3)):
            file = Path("photos", "ab"[thing % 2], f"{100 * shot + thing}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = noisy(scene(thing, 32), shot, gain=0.8 + shot / 10)
            pixels.crop((0, 0, 24, 32)).save(file)
        settings = {"data.path": "photos", "model.maps": 4, "train.batch_size": 4}
        Path("photos.json").write_text(mv.load_config("custom:small", settings).to_json())
        run = TinyRun(Path("photos.json"), Path("photos"), RunFolder("run"))
        interrupt(run, 60)
        _keep("photos", release / "photos")
        _keep("run", release / "grouped")
        np.save(release / "grouped_outputs.npy", run.train().predict(images))


def _keep(folder, destination, *leave_out):
    ignore = shutil.ignore_patterns(".lock", "tensorboard", *leave_out)
    shutil.copytree(folder, destination, ignore=ignore)


if __name__ == "__main__":
    record(Path(__file__).parent / importlib.metadata.version("multiverse-jax"))
