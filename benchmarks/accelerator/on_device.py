"""The checks that compute with JAX. Each is a process, so that the next finds the device free."""

import importlib.metadata
import os
import platform
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import multiverse_jax as mv
from benchmarks import cases, programs
from benchmarks.timing import interleave
from multiverse_jax import process
from multiverse_jax.devices import usable_cores
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.classifier import for_any_backend, initial_variables

_LIBRARIES = ("jax", "flax", "optax", "orbax", "numpy", "libtpu", "nvidia-cudnn", "nvidia-cublas")
# Rounding flips a few ReLUs and pooling winners, each of which moves the gradient by a step.
_TOLERANCES = {"logits": 1e-3, "gradient": 2e-2}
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


def exports(run: str) -> None:
    model = mv.load(run)
    files = {"model.stablehlo": False, "model.onnx": False, "model.tflite": True}
    with tempfile.TemporaryDirectory() as folder:
        for name, int8 in files.items():
            summary = mv.export(model, Path(folder, name), int8=int8).summary
            print(summary.replace(f"{folder}{os.sep}", ""), flush=True)


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


if __name__ == "__main__":
    process.start()
    check, run = sys.argv[1:]
    {"machine": machine, "trunks": trunks, "steps": steps, "exports": lambda: exports(run)}[check]()
