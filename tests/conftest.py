import gc
import os
import signal

import jax
import pytest
from hypothesis import settings

# The tests count on two CPU devices, and each of their processes would claim most of a GPU.
jax.config.update("jax_platforms", "cpu")
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
# The tests spend far longer compiling than computing. The variable is for the processes they start.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# Tracing makes many objects that live on, and looking through them often would slow every test.
gc.set_threshold(100_000)
# A shell's background job ignores Ctrl-C, and would pass that on to the processes that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory):
    """Many tests, and the processes that they start, compile the same tiny programs."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", folder)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIVERSE_JAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_reports_after_training(monkeypatch):
    """Drawing takes longer than a tiny run does. `tiny_run` is set up first, and has its report."""
    monkeypatch.setattr("multiverse_jax.training.finishing.write_run_report", lambda path: None)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run that was never interrupted. Tests read it, or change a copy."""
    from tests.tiny import TinyRun

    run = TinyRun.create(tmp_path_factory.mktemp("tiny"))
    run.train()
    return run


@pytest.fixture
def new_run(tiny_run, tmp_path):
    """The same run, not yet started, in a folder of its own."""
    return tiny_run.at(tmp_path / "run")
