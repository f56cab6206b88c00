import os
import platform
import subprocess
import sys

import pytest

# In place of training, it waits for the worker's thread to start and has glibc list its heaps.
LIST_HEAPS = """
import ctypes, time
from multiverse_jax.sweeps import worker
from multiverse_jax.training import run

def list_heaps(*_):
    time.sleep(0.1)
    ctypes.CDLL(None).malloc_stats()

run.run = list_heaps
worker.main("digits", "run")
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is about glibc's allocator.")
def test_a_trial_has_one_heap_so_that_freed_memory_is_kept():
    environment = {name: v for name, v in os.environ.items() if not name.startswith("MALLOC_")}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LIST_HEAPS], env=environment, **pipes) as trial:
        assert trial.stderr.read().count(b"Arena ") == 1
