import jax
import pytest


@pytest.fixture
def optimised():
    """XLA as users have it. The setting is no part of the key of what `jax.jit` keeps."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
