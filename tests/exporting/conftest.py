import functools

import jax
import numpy as np
import pytest

from tests.exporting.networks import IMAGES, graph_and_function


@pytest.fixture(scope="session")
def lowered():
    """For a network: its graph, and what JAX gives on the images."""

    @functools.cache
    def lower(network):
        graph, function = graph_and_function(network)
        return graph, np.asarray(jax.jit(function)(IMAGES)["y"])

    return lower
