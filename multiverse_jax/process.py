"""Settings for the processes that are our own: a command, or a sweep's worker.

The library never makes them in a user's process.
"""

import atexit
import ctypes
import gc
import os
import platform
import warnings

# Past this, each device's share of a usual batch is too small to be worth a device.
MOST_CPU_DEVICES = 8
# The heap fragments into several copies of a step's work space, which larger ones cannot afford.
_LARGEST_KEPT_BLOCK = 320_000_000


def start(cpu_devices: int | None = None, cache_dir: str = "") -> None:
    """Must run before JAX does. Settings that the user made in the environment stand."""
    _collect_garbage_rarely()
    import jax

    from multiverse_jax.data.cache import cache_root
    from multiverse_jax.devices import usable_cores

    keep_freed_memory()
    in_xla_flags = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or in_xla_flags
    if cpu_devices or not chosen:
        jax.config.update(
            "jax_num_cpu_devices", cpu_devices or min(usable_cores(), MOST_CPU_DEVICES)
        )
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_root(cache_dir) / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # On a GPU, XLA would keep its tuning there too, and abort if it could not write.
        if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        # An entry that a full disk cut short costs a compilation, and nothing else.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _collect_garbage_rarely() -> None:
    """Importing and tracing make many objects that live on. Looking through them, again and again
    and once more at the exit, would take a tenth of a short command's time.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """XLA frees its work space after every step. Were glibc to hand that back to the system, each
    step would fault it in again, which costs the larger networks a quarter of their time.

    Must run before any thread starts. A thread would get a heap of its own, which holds no large
    block, and which XLA's threads would then use too.
    """
    if platform.libc_ver()[0] != "glibc" or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return
    trim_threshold, mmap_threshold, mmap_max, arena_max = -1, -3, -4, -8
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(arena_max, 1)
    mallopt(trim_threshold, 2**31 - 1)
    # Before version 2.35, glibc refuses so high a threshold.
    if not mallopt(mmap_threshold, _LARGEST_KEPT_BLOCK):
        mallopt(mmap_max, 0)
