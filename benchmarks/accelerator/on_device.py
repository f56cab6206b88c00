"""The checks that compute with JAX. Each is a process, so that the next finds the device free."""

import dataclasses
import functools
import importlib.metadata
import os
import platform
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import multiverse_jax as mv
from benchmarks import cases, programs
from benchmarks.timing import interleave
from multiverse_jax import process
from multiverse_jax.devices import on_the_cpu, usable_cores
from multiverse_jax.exporting import checking, stablehlo
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.classifier import for_any_backend, initial_variables
from multiverse_jax.training.step import steps_per_call

_LIBRARIES = ("jax", "flax", "optax", "orbax", "numpy", "libtpu", "nvidia-cudnn", "nvidia-cublas")
# Rounding flips a few ReLUs and pooling winners, each of which moves the gradient by a step.
_TOLERANCES = {"logits": 1e-3, "gradient": 2e-2}
# The two ways may round a pixel's place differently. Products in TF32 would differ by more.
_PIXEL_TOLERANCE = 2e-4
# Each at the size of the images and the batch that a recipe uses it with.
_AUGMENTATIONS: dict[str, tuple[dict[str, Any], int, int]] = {
    "flip and shift": ({"augment": {"flip": True, "shift": 4}}, 32, 128),
    "resized_crop": ({"augment.resized_crop": 0.6}, 160, 32),
    "rotate": ({"augment.rotate": 10}, 96, 32),
    "distort": ({"augment.distort": 0.15}, 28, 128),
    "orientations": ({"data.orientations": 8}, 28, 128),
    "colour": ({"augment.colour": 0.2}, 160, 32),
    "erase": ({"augment.erase": 0.5}, 160, 32),
    "mixup": ({"augment.mixup": 1.0}, 32, 128),
}
_TINY_TRUNKS = {
    "recursive": {"maps": 8, "layers": 2},
    "micro": {"maps": 8, "early_maps": 4, "early_steps": 1, "steps": (2,)},
}


def machine() -> None:
    print(f"Backend: {jax.default_backend()}")
    print(f"Devices: {jax.device_count()} × {jax.devices()[0].device_kind}")
    print(
        f"System: {platform.platform()}, {usable_cores()} cores, Python {platform.python_version()}"
    )
    found = {(each.name, each.version) for each in importlib.metadata.distributions()}
    wanted = ("multiverse", *_LIBRARIES)
    print(", ".join(f"{n} {version}" for n, version in sorted(found) if n.startswith(wanted)))
    print(f"XLA_FLAGS: {os.environ.get('XLA_FLAGS', 'none')}")


def trunks() -> None:
    chosen: dict[str, Any] = _TINY_TRUNKS if _on_cpu() else {name: {} for name in TRUNKS}
    # Nearly all of the time goes into compiling, which threads can share.
    with ThreadPoolExecutor(usable_cores()) as pool:
        wrong = []
        for name, found in zip(
            chosen, pool.map(_against_cpu, chosen, chosen.values()), strict=True
        ):
            print(
                f"{name:24}", *(f"{kind} {value:.1e}" for kind, value in found.items()), flush=True
            )
            wrong += [name for kind, value in found.items() if not value < _TOLERANCES[kind]][:1]
    if wrong:
        sys.exit(f"These differ by more than {_TOLERANCES}: {', '.join(wrong)}.")


def _against_cpu(name: str, fields: dict[str, Any]) -> dict[str, float]:
    """Relative differences in a training pass, against plain convolutions on the CPU."""
    model = mv.build_model(mv.make_config({"model": {"name": name, **fields}}), 10)
    side, random, cpu = 16 if _on_cpu() else 64, np.random.default_rng(0), jax.devices("cpu")[0]
    images, labels = random.standard_normal((8, side, side, 3), np.float32), np.arange(8)
    plain, key = for_any_backend(model), jax.device_put(jax.random.key(0), cpu)
    start = jax.jit(lambda key: initial_variables(plain, key, (side, side, 3)))(key)
    # With noise, since an identity kernel puts ReLUs on their kink.
    variables = jax.tree.map(
        lambda x: np.asarray(x) + random.normal(0, 0.003, x.shape).astype("f4"), start
    )

    def results(network: Any, device: jax.Device) -> dict[str, np.ndarray]:
        def objective(params: Any, images: jax.Array) -> tuple[jax.Array, jax.Array]:
            given, rngs = {**variables, "params": params}, {"dropout": jax.random.key(1)}
            logits, _ = network.apply(given, images, True, rngs=rngs, mutable=True)
            return mv.multiverse_loss(logits[None], jax.numpy.asarray(labels)), logits

        with jax.default_matmul_precision("highest"):
            inputs = jax.device_put((variables["params"], images), device)
            gradient, logits = jax.device_get(jax.jit(jax.grad(objective, has_aux=True))(*inputs))
        flat = np.concatenate([array.ravel() for array in jax.tree.leaves(gradient)])
        return {"logits": logits, "gradient": flat}

    found, wanted = results(model, jax.devices()[0]), results(plain, cpu)
    return {k: float(np.linalg.norm(found[k] - x) / np.linalg.norm(x)) for k, x in wanted.items()}


def steps() -> None:
    timed = [
        cases.recursive(128, 8, True),
        cases.NETWORKS["compact"],
        cases.NETWORKS["mobilenetv4"],
    ]
    if _on_cpu():
        timed = [cases.recursive(4, 1, True).changed({"train.batch_size": 4})]
    for case in timed:
        for precision in ("float32", "bfloat16"):
            program = programs.train_step(case.changed({"train.precision": precision}))
            seconds = np.median(interleave({"step": program.run}, rounds=3)["step"])
            rate = case.config.train.batch_size * program.batches / seconds
            compiling = f"compiled in {program.compile_seconds:.0f} s"
            print(
                f"{case.name:16}{precision:10}{rate:,.0f} images a second, {compiling}", flush=True
            )


def augmentations() -> None:
    """Times a CPU's way beside a TPU's, so that a report shows which suits this device."""
    wrong, calls = [], steps_per_call(jax.default_backend())
    for name, (settings, side, count) in _AUGMENTATIONS.items():
        side, count = (8, 4) if _on_cpu() else (side, count)
        shape = calls, count, side, side, 3
        images = jax.device_put(np.random.default_rng(0).random(shape, np.float32))
        ways = {way: _augmenting(settings, way, images) for way in ("cpu", "tpu")}
        seconds = interleave({way: functools.partial(run, images) for way, run in ways.items()}, 3)
        difference = float(abs(ways["cpu"](images) - ways["tpu"](images)).max())
        gathers, products = (1e6 * np.median(seconds[way]) / calls for way in ways)
        print(
            f"{name:16}{count} of {side}×{side}: {gathers:,.0f} µs in a CPU's way, "
            f"{products:,.0f} µs in a TPU's, difference {difference:.0e}",
            flush=True,
        )
        wrong += [name] * (not difference < _PIXEL_TOLERANCE)
    if wrong:
        sys.exit(f"These differ by more than {_PIXEL_TOLERANCE}: {', '.join(wrong)}.")


def _augmenting(settings: dict[str, Any], backend: str, images: jax.Array) -> Any:
    """A function of stacked batches that takes the way of `backend`, and waits for its result."""
    augment = mv.make_augment(mv.make_config(settings), num_classes=8)

    def one(given: tuple[jax.Array, jax.Array]) -> jax.Array:
        key, batch = given
        return augment(key, {"image": batch, "label": np.zeros(len(batch), np.int32)})["image"]

    keys = jax.random.split(jax.random.key(0), len(images))
    with mock.patch("jax.default_backend", return_value=backend):
        compiled = jax.jit(lambda x: jax.lax.map(one, (keys, x))).lower(images).compile()
    return lambda images: compiled(images).block_until_ready()


def exports(run: str) -> None:
    model = mv.load(run)
    photos = checking.sample_photos(model.preprocessing)
    whitened = dataclasses.replace(model, preprocessing=model.preprocessing.whitened(photos))
    files = {"model.stablehlo": model, "model.onnx": model, "model.tflite": model}
    files |= {"whitened.stablehlo": whitened, "whitened.onnx": whitened}
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files.items():
            file = Path(folder, name)
            summary = mv.export(source, file, int8=file.suffix == ".tflite").summary
            print(summary.replace(f"{folder}{os.sep}", ""), flush=True)
            if file.suffix == ".stablehlo":
                _run_on_device(source, file)


def _run_on_device(model: mv.Model, file: Path) -> None:
    """An export is checked on the CPU, so this is what tries the device's own precision."""
    images = checking.probe_images(model.preprocessing.image_shape)
    with on_the_cpu():
        wanted = checking.results_of(model, images)
    found = checking.results_of(model, images), stablehlo.run(file.read_bytes(), images)
    own, exported = (checking.difference(results, wanted) for results in found)
    print(f"On the device, the model differs by {own:.1e}, and this file by {exported:.1e}.")
    if not np.max([own, exported]) < _TOLERANCES["logits"]:
        sys.exit(f"That is more than {_TOLERANCES['logits']}.")


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


if __name__ == "__main__":
    process.start()
    check, run = sys.argv[1:]
    checks = {each.__name__: each for each in (machine, trunks, steps, augmentations)}
    (checks | {"exports": lambda: exports(run)})[check]()
