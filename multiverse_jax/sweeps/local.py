"""Running trials on this machine, each on its share of the devices."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np

from multiverse_jax.devices import THREADS_VARIABLE, host_bytes, usable_cores
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.worker import TrialProcess, search_path

# About what a small trial takes, with JAX and its compiler loaded.
_BYTES_FOR_A_TRIAL = 2 * 10**9
# The two names of the share of a GPU's memory that JAX claims, and that share without them.
_MEMORY_VARIABLES = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_CLAIMED_BY_DEFAULT = 0.75

# The environment that confines a process to its share of the machine.
Slot = dict[str, str]


def run_locally(
    folder: SweepFolder, names: Sequence[str], workers: int = 0, deadline: float = math.inf
) -> Iterator[str]:
    """At `deadline`, a `time.monotonic`, the trials that are running save and stop."""
    waiting, free = list(names), slots(*_probe_devices(), workers, len(names))
    running: dict[str, tuple[TrialProcess, Slot]] = {}
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and free:
                name, slot = waiting.pop(0), free.pop(0)
                running[name] = TrialProcess(folder, name, search_path() | slot), slot
            time.sleep(0.2)
            for name in [
                name for name, (process, _) in running.items() if process.status is not None
            ]:
                process, slot = running.pop(name)
                process.wait()
                free.append(slot)
                yield name
    finally:
        for process, _ in running.values():
            process.ask_to_stop()
        for process, _ in running.values():
            process.wait()


def slots(platform: str, devices: int, workers: int, trials: int) -> list[Slot]:
    """One for each GPU or core, unless `workers` says otherwise. A process claims a whole TPU."""
    if platform == "gpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(devices))))
        gpus = visible.split(",")[:devices]
        return _gpu_slots(gpus, min(workers or len(gpus), trials))
    if platform != "cpu":
        return [{}]
    cores = usable_cores()
    count = min(workers or max(1, host_bytes() // _BYTES_FOR_A_TRIAL), cores, trials)
    # A number of threads, and no fixed cores, which another sweep would choose too.
    shares = [len(share) for share in np.array_split(range(cores), count)]
    return [dict.fromkeys((THREADS_VARIABLE, "OMP_NUM_THREADS"), str(n)) for n in shares]


def _gpu_slots(gpus: Sequence[str], count: int) -> list[Slot]:
    """Trials on one GPU divide the part of its memory that a single one would claim."""
    # JAX refuses to start if both names are set.
    variable = next((name for name in _MEMORY_VARIABLES if os.environ.get(name)), None)
    claimed = float(os.environ[variable]) if variable else _CLAIMED_BY_DEFAULT
    chosen, found = [gpus[index % len(gpus)] for index in range(count)], []
    for gpu in chosen:
        found.append({"CUDA_VISIBLE_DEVICES": gpu})
        if (sharing := chosen.count(gpu)) > 1:
            found[-1][variable or _MEMORY_VARIABLES[0]] = f"{claimed / sharing:.4f}"
    return found


def _probe_devices() -> tuple[str, int]:
    """Asks another process, because one that starts JAX holds on to the accelerators."""
    code = "import jax; print(jax.default_backend(), jax.local_device_count())"
    platform, count = subprocess.check_output(
        [sys.executable, "-c", code], text=True, env=os.environ | search_path()
    ).split()[-2:]
    return platform, int(count)
