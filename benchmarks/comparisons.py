"""Each comparison that the benchmark makes, as one row of figures."""

import dataclasses
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import multiverse_jax as mv
from benchmarks import peer_programs, programs
from benchmarks.cases import Case
from benchmarks.timing import interleave, ratio, seconds_of
from multiverse_jax.inference.model import write_model
from multiverse_jax.models.mobilenet import MobileNet
from multiverse_jax.training.step import steps_per_call

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Method:
    rounds: int
    # Whether `torch.compile` competes with eager PyTorch to be the peer.
    compile_peer: bool


def matrix_product_rate(size: int = 2048) -> float:
    """This machine's float32 operations a second: the best round of either framework."""
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    array, tensor = jax.device_put(matrix), torch.tensor(matrix, device=peer_programs.device())
    runs = {
        "jax": lambda: (array @ array).block_until_ready(),
        "torch": peer_programs.awaited(lambda: tensor @ tensor, 1),
    }
    return 2 * size**3 / min(float(seconds.min()) for seconds in interleave(runs, 5).values())


def against_pytorch(case: Case, train: bool, method: Method) -> Row:
    """A train step or a forward pass. A ratio above 1 means that JAX is faster."""
    config = case.config
    ours = programs.train_step(case) if train else programs.inference(case)
    make = peer_programs.train_step if train else peer_programs.inference
    torch.compiler.reset()
    plain, peers, first_call = {}, {}, {}
    for mode in peer_programs.modes(method.compile_peer):
        run = plain[mode] = make(case, compiled=method.compile_peer and mode != "eager")
        if mode == "captured":
            run = peer_programs.captured(run)
        first_call[mode] = seconds_of(peer_programs.awaited(run, 1))
        peers[mode] = peer_programs.awaited(run, ours.batches)
    with FlopCounterMode(display=False) as counter:
        plain["eager"]()

    seconds = interleave({"jax": ours.run, **peers}, method.rounds)
    images = config.train.batch_size * ours.batches
    rates = {name: images / float(np.median(each)) for name, each in seconds.items()}
    fastest = max(peers, key=rates.__getitem__)
    return {
        "name": case.name,
        "trunk": config.model.name,
        "batch_size": config.train.batch_size,
        "images_per_second": rates,
        "peer": fastest,
        **ratio(seconds[fastest], seconds["jax"]),
        "compile_seconds": {"jax": ours.compile_seconds, "peer": first_call.get("compiled")},
        "peak_bytes": {"jax": ours.peak_bytes, "peer": peer_programs.peak_bytes(plain[fastest])},
        "direct_flops_per_image": counter.get_total_flops() / config.train.batch_size,
    }


def against_onnxruntime(title: str, model: mv.Model, method: Method) -> list[Row]:
    """In a fresh process, since this one has the command line's settings and a script has none."""
    called = "embed" if isinstance(model.classifier.trunk, MobileNet) else "predict"
    with tempfile.TemporaryDirectory() as folder:
        write_model(model, stored := Path(folder, "model.safetensors"))
        mv.export(model, export := Path(folder, "model.onnx"))
        arguments = [str(value) for value in (stored, export, called, method.rounds)]
        printed = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.plain_python", *arguments]
        )
    return [{"name": title, **row} for row in json.loads(printed)]


def cost_of_change(case: Case, settings: Mapping[str, Any], method: Method) -> Row:
    """The train step with and without `settings`. A ratio above 1 means that they cost time."""
    cases = {"before": case, "after": case.changed(settings)}
    seconds = interleave({n: programs.train_step(c).run for n, c in cases.items()}, method.rounds)
    size = case.config.train.batch_size * steps_per_call(jax.default_backend())
    return {
        "name": case.name,
        "change": ", ".join(f"{field}={value}" for field, value in settings.items()),
        "images_per_second": {name: size / float(np.median(s)) for name, s in seconds.items()},
        **ratio(seconds["after"], seconds["before"]),
    }
