"""PyTorch's train step and forward pass: eager, compiled, or compiled and in a CUDA graph."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.cases import Case
from benchmarks.peer import Peer, as_tensors
from benchmarks.peer_parts import augmented, make_update

Run = Callable[[], object]


def device() -> str:
    """PyTorch's name for what JAX runs on."""
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def modes(compiling: bool) -> list[str]:
    return ["eager", *["compiled"] * compiling, *["captured"] * (device() == "cuda")]


def train_step(case: Case, compiled: bool) -> Run:
    config, (images, labels) = case.config, as_tensors(case.batch(), device())
    peer, smoothing = Peer(config, case.state.variables, device()), config.train.label_smoothing
    update, precision = make_update(config.train, peer), _precision(case)

    def loss(images: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(peer(images), labels, label_smoothing=smoothing)

    objective = torch.compile(loss, dynamic=False, fullgraph=True) if compiled else loss

    def step() -> None:
        peer.zero_grad()
        changed = augmented(config.augment, images)
        with precision:
            value = objective(changed)
        value.backward()
        update()

    return step


def inference(case: Case, compiled: bool) -> Run:
    peer, precision = Peer(case.config, case.state.variables, device()).eval(), _precision(case)
    images, _ = as_tensors(case.batch(), device())
    forward = torch.compile(peer, dynamic=False, fullgraph=True) if compiled else peer
    return torch.no_grad()(precision(lambda: forward(images)))


def _precision(case: Case) -> Any:
    # A CUDA graph cannot hold autocast's cache of weights.
    wanted = case.config.train.precision == "bfloat16"
    return torch.autocast(device(), torch.bfloat16, wanted, cache_enabled=False)


def captured(run: Run) -> Run:
    """All of `run` as one launch. Its first calls compile and allocate, so they come before."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        run()
    # The graph refers to the memory of tensors that only `run` keeps alive.
    return lambda _keep=run: graph.replay()  # type: ignore[misc]


def awaited(run: Run, calls: int) -> Run:
    """Makes that many calls, and returns when their work is done."""

    def repeat() -> None:
        for _ in range(calls):
            run()
        if device() == "cuda":
            torch.cuda.synchronize()

    return repeat


def peak_bytes(run: Run) -> int:
    """The most memory that tensors made during one call hold at a time."""
    if device() == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(np.cumsum([0] + [event.nbytes() for event in events]).max())


def use_tf32(allowed: bool) -> None:
    """JAX's float32 products on a GPU are TF32 by default."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
