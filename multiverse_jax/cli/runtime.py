"""JAX settings that the command line makes for itself. The library never changes any."""

import argparse
import contextlib
import os

import jax
import psutil

from multiverse_jax.data.cache import cache_root
from multiverse_jax.errors import UserError

# Past this, each device's share of a usual batch is too small to be worth a device.
_MOST_CPU_DEVICES = 8
_SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu-devices",
        type=int,
        choices=range(1, 257),
        metavar="N",
        help=f"CPU devices to split a batch over (default: one a core, up to {_MOST_CPU_DEVICES})",
    )


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--distributed", action="store_true", help="find the others as on Slurm or a TPU pod"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or: the address of host 0,")
    group.add_argument("--hosts", type=int, metavar="N", help="the number of hosts,")
    group.add_argument("--host-index", type=int, metavar="I", help="and this one's, from 0")


def start(arguments: argparse.Namespace, cache_dir: str = "") -> None:
    """Must run before JAX does. Settings that the user made in the environment stand."""
    flags = os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags
    if arguments.cpu_devices or not chosen:
        jax.config.update("jax_num_cpu_devices", arguments.cpu_devices or _default_cpu_devices())
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_root(cache_dir) / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _default_cpu_devices() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    with contextlib.suppress(AttributeError):  # macOS has no affinity.
        cores = min(cores, len(os.sched_getaffinity(0)))
    return min(cores, _MOST_CPU_DEVICES)


def join_hosts(arguments: argparse.Namespace) -> None:
    address, count, index = arguments.coordinator, arguments.hosts, arguments.host_index
    timeout = _SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD
    if (address, count, index) != (None, None, None):
        if None in (address, count, index) or not 0 <= index < count or ":" not in address:
            raise UserError(
                "Give all of --coordinator=HOST:PORT, --hosts=N and --host-index=I, with I below N."
            )
        jax.distributed.initialize(
            address,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=timeout,
        )
    elif arguments.distributed:
        try:
            jax.distributed.initialize(heartbeat_timeout_seconds=timeout)
        except ValueError as error:
            raise UserError(
                "No cluster was found. Give --coordinator, --hosts and --host-index instead."
            ) from error
