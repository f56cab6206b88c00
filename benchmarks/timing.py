"""Interleaved timing, so that a machine's changing speed affects all contestants alike."""

import os
import sys
import time
from collections.abc import Callable, Mapping

import numpy as np

# Each turn repeats its call for about this long.
TURN_SECONDS = 0.25
# Idle threads spin for a while before they sleep, and would slow the next contestant.
PAUSE_SECONDS = 0.03


def cores() -> int:
    """The size of XLA's thread pool, which every contestant gets."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def seconds_of(run: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def interleave(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    """Each contestant's seconds a call in each round, after a call to warm up."""
    calls = {name: max(1, round(TURN_SECONDS / seconds_of(run))) for name, run in runs.items()}
    seconds = {name: np.zeros(rounds) for name in runs}
    for index in range(rounds):
        for name in list(runs)[:: -1 if index % 2 else 1]:
            time.sleep(PAUSE_SECONDS)
            seconds[name][index] = seconds_of(runs[name], calls[name])
    return seconds


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> dict[str, float]:
    """The median over rounds, and the lowest and highest round."""
    ratios = numerator / denominator
    return {
        "ratio": float(np.median(ratios)),
        "lowest": float(ratios.min()),
        "highest": float(ratios.max()),
    }
