"""This project's train step and forward pass, compiled as the command line runs them."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

import multiverse_jax as mv
from benchmarks.cases import TOTAL_STEPS, Case
from multiverse_jax.devices import batch_mesh, replicated
from multiverse_jax.inference.forward import over_devices
from multiverse_jax.layers.batch import BATCH_AXIS
from multiverse_jax.training.step import STACKED, on_mesh, steps_per_call


@dataclasses.dataclass(frozen=True)
class Program:
    """`run` does `batches` batches and waits. Memory counts temporaries, not weights or images."""

    run: Callable[[], object]
    compile_seconds: float
    peak_bytes: int
    batches: int = 1


def train_step(case: Case) -> Program:
    mesh = batch_mesh(case.config.train.batch_size, jax.devices())
    state = jax.device_put(case.state, replicated(mesh), may_alias=False)
    count = steps_per_call(jax.default_backend())
    stacked = {name: array[None].repeat(count, 0) for name, array in case.batch().items()}
    batches = jax.device_put(stacked, NamedSharding(mesh, STACKED))
    step = on_mesh(mv.make_train_step(case.config, case.model, TOTAL_STEPS), mesh)
    compiled, seconds, memory = _compile(step, state, batches)

    def run() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, batches))

    return Program(run, seconds, memory * mesh.size, count)


def inference(case: Case) -> Program:
    mesh, split = batch_mesh(case.config.train.batch_size, jax.devices()), PartitionSpec(BATCH_AXIS)
    variables = jax.device_put(case.state.variables, replicated(mesh))
    images = jax.device_put(case.batch()["image"], NamedSharding(mesh, split))
    forward = over_devices(case.model.apply, mesh, (PartitionSpec(), split), split, True)
    compiled, seconds, memory = _compile(forward, variables, images)
    return Program(
        lambda: compiled(variables, images).block_until_ready(), seconds, memory * mesh.size
    )


def _compile(function: Any, *arguments: Any) -> tuple[jax.stages.Compiled, float, int]:
    """The program, the seconds that tracing and compiling took, and one device's temporaries."""
    jax.clear_caches()
    start = time.perf_counter()
    compiled = function.lower(*arguments).compile()
    return compiled, time.perf_counter() - start, compiled.memory_analysis().temp_size_in_bytes
