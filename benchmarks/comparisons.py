"""Each comparison that the benchmark makes, as one row of figures."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import peer, programs
from benchmarks.cases import Case
from benchmarks.timing import interleave, ratio, seconds_of

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Method:
    rounds: int
    # Whether `torch.compile` competes with eager PyTorch to be the peer.
    compile_peer: bool


def matrix_product_rate(size: int = 2048) -> float:
    """This machine's float32 operations a second: the best round of either framework."""
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    array, tensor = jax.device_put(matrix), torch.tensor(matrix)
    runs = {"jax": lambda: (array @ array).block_until_ready(), "torch": lambda: tensor @ tensor}
    return 2 * size**3 / min(float(seconds.min()) for seconds in interleave(runs, 5).values())


def against_pytorch(case: Case, train: bool, method: Method) -> Row:
    """A train step or a forward pass. A ratio above 1 means that JAX is faster."""
    config, params, batch = case.config, case.state.params, case.batch()
    ours = programs.train_step(case) if train else programs.inference(case)
    torch.compiler.reset()
    peers, first_call = {}, {}
    for mode in ("eager", "compiled") if method.compile_peer else ("eager",):
        network, compiled = peer.Peer(config, params), mode == "compiled"
        peers[mode] = (
            peer.train_step(config, network, batch, compiled)
            if train
            else peer.inference(network, batch, compiled)
        )
        first_call[mode] = seconds_of(peers[mode])
    with FlopCounterMode(display=False) as counter:
        peers["eager"]()

    seconds = interleave({"jax": ours.run, **peers}, method.rounds)
    rates = {name: config.train.batch_size / float(np.median(s)) for name, s in seconds.items()}
    fastest = max(peers, key=rates.__getitem__)
    return {
        "name": case.name,
        "trunk": config.model.name,
        "batch_size": config.train.batch_size,
        "images_per_second": rates,
        "peer": fastest,
        **ratio(seconds[fastest], seconds["jax"]),
        "compile_seconds": {"jax": ours.compile_seconds, "peer": first_call.get("compiled")},
        "peak_bytes": {"jax": ours.peak_bytes, "peer": peer.peak_bytes(peers[fastest])},
        "direct_flops_per_image": counter.get_total_flops() / config.train.batch_size,
    }


def cost_of_change(case: Case, settings: Mapping[str, Any], method: Method) -> Row:
    """The train step with and without `settings`. A ratio above 1 means that they cost time."""
    cases = {"before": case, "after": case.changed(settings)}
    seconds = interleave({n: programs.train_step(c).run for n, c in cases.items()}, method.rounds)
    size = case.config.train.batch_size
    return {
        "name": case.name,
        "change": ", ".join(f"{field}={value}" for field, value in settings.items()),
        "images_per_second": {name: size / float(np.median(s)) for name, s in seconds.items()},
        **ratio(seconds["after"], seconds["before"]),
    }
