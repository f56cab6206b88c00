"""What this machine can hold and compute, asked before anything is allocated."""

import logging
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from multiverse_jax.devices import host_bytes
from multiverse_jax.errors import UserError

logger = logging.getLogger(__name__)

# In host memory, data beyond this is better left to the system's page cache.
_MOST_HOST_BYTES_FOR_DATA = 2**30


def device_bytes(mesh: Mesh) -> int:
    """The memory of one device. CPU devices share the host's."""
    stats = mesh.local_devices[0].memory_stats() or {}
    return stats.get("bytes_limit") or host_bytes() // len(mesh.local_devices)


def tree_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def step_bytes(step: jax.stages.Compiled) -> int:
    """What one device needs to run a compiled step."""
    use = step.memory_analysis()
    return use.argument_size_in_bytes + use.temp_size_in_bytes if use else 0


def require_memory(needed: int, mesh: Mesh, what: str, remedy: str) -> None:
    if needed > (available := device_bytes(mesh)):
        raise UserError(
            f"{what} would take {needed / 1e9:,.1f} GB on each device, which has "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )


def data_fits(data_bytes: int, used: int, mesh: Mesh) -> bool:
    """Whether a copy of the data on each device leaves room for evaluation and checkpoints."""
    if jax.default_backend() == "cpu" and data_bytes * mesh.size > _MOST_HOST_BYTES_FOR_DATA:
        return False
    return data_bytes <= (device_bytes(mesh) - used) // 2


def warn_if_bfloat16_is_slow(cpu_info: Path = Path("/proc/cpuinfo")) -> None:
    if jax.default_backend() != "cpu":
        return
    flags = set(cpu_info.read_text().split()) if cpu_info.exists() else set()
    if not flags & {"avx512_bf16", "amx_bf16", "bf16"}:
        logger.warning(
            "This CPU reports no bfloat16 instructions, so train.precision=float32 may be faster."
        )
