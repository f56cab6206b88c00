"""JAX settings that the command line makes for itself. The library never changes any."""

import argparse
import contextlib
import os

import jax
import psutil

from multiverse_jax.data.cache import cache_root

# Past this, each device's share of a usual batch is too small to be worth a device.
_MOST_CPU_DEVICES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu-devices",
        type=int,
        choices=range(1, 257),
        metavar="N",
        help=f"CPU devices to split a batch over (default: one a core, up to {_MOST_CPU_DEVICES})",
    )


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
