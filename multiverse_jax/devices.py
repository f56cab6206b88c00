"""What this machine has, and splitting a batch over its devices."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from multiverse_jax.errors import UserError
from multiverse_jax.layers.batch import BATCH_AXIS

# The number of threads that XLA computes with on a CPU.
THREADS_VARIABLE = "PJRT_NPROC"


def batch_mesh(batch_size: int, devices: Sequence[jax.Device]) -> Mesh:
    """A mesh of as many of `devices` as divide the batch evenly, the same number on each host."""
    hosts = sorted({device.process_index for device in devices})
    if batch_size % len(hosts):
        raise UserError(f"train.batch_size must be a multiple of the {len(hosts)} hosts.")
    by_host = [[device for device in devices if device.process_index == host] for host in hosts]
    most = min(map(len, by_host))
    each = max(n for n in range(1, most + 1) if batch_size // len(hosts) % n == 0)
    # Not jax.make_mesh: its explicit axes break the gradient of a scanned convolution.
    return Mesh(np.array([device for own in by_host for device in own[:each]]), (BATCH_AXIS,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def local_devices() -> list[jax.Device]:
    """This host's devices, or those among them that `jax.default_device` names."""
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def on_the_cpu() -> contextlib.AbstractContextManager[None]:
    """Makes the CPU the default device, unless `JAX_PLATFORMS` leaves it out."""
    platforms = jax.config.values["jax_platforms"] or "cpu"
    return jax.default_device("cpu" if "cpu" in platforms.split(",") else None)


def usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    with contextlib.suppress(AttributeError):  # macOS has no affinity.
        cores = min(cores, len(os.sched_getaffinity(0)))
    return min(cores, int(os.environ.get(THREADS_VARIABLE) or cores))


def host_bytes() -> int:
    total = psutil.virtual_memory().total
    # A container's limit; the file is absent outside one and says "max" where there is none.
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
