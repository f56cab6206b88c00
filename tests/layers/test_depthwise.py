"""The depthwise convolution against NumPy, and its gradients against those of `lax.conv`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec

from multiverse_jax.layers.convolution import convolve_depthwise
from multiverse_jax.layers.convolution.depthwise import grouped, shifted_maps
from tests import equations
from tests.layers.test_convolution import assert_close, draw, with_gradients


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
@settings(max_examples=2)
@given(st.integers(0, 2**32 - 1))
def test_outputs_and_gradients_match_at_any_shape(side, stride, seed):
    shape = np.random.default_rng(seed).integers(1, (4, 9, 9, 5))
    x, kernel = draw(shape, (side, side, 1, shape[-1]))
    with jax.enable_x64():
        ours, theirs = (
            jax.jit(with_gradients(path, stride))(x, kernel) for path in (shifted_maps, grouped)
        )
    assert_close(ours, theirs, 1e-12)
    windows = equations.windows(x, side)[:, ::stride, ::stride]
    y = np.einsum("nhwijc,ijc->nhwc", windows, kernel[:, :, 0])
    of_kernel = np.einsum(
        "nhwijc,hwc->ijc", windows, np.cos(np.arange(y[0].size)).reshape(y.shape[1:])
    )
    assert_close(ours[::2], [y, of_kernel[:, :, None]], 1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (jnp.bfloat16, 2**-7)])
def test_only_the_results_are_rounded_with_xlas_optimisations_on(dtype, tolerance, optimised):
    arrays = draw((6, 7, 10, 19), (3, 3, 1, 19), dtype=dtype)
    exact = jax.jit(with_gradients(grouped, 2))(*(a.astype(np.float32) for a in arrays))
    found = jax.jit(with_gradients(shifted_maps, 2))(*arrays)
    assert_close(found, [array.astype(dtype) for array in exact], tolerance)


def test_a_batch_split_over_devices_gives_the_whole_gradient(float64):
    arrays = draw((4, 5, 6, 3), (3, 3, 1, 3))

    def gradients(path):
        return jax.grad(lambda x, kernel: jnp.sin(path(x, kernel, 2)).sum(), argnums=(0, 1))

    specs, mesh = (PartitionSpec("batch"), PartitionSpec()), Mesh(jax.devices(), "batch")
    split = jax.shard_map(gradients(shifted_maps), mesh=mesh, in_specs=specs, out_specs=specs)
    assert_close(jax.jit(split)(*arrays), jax.jit(gradients(grouped))(*arrays), 1e-12)


@pytest.mark.parametrize(
    ("backend", "convolution", "plain"),
    [("cpu", "auto", False), ("cpu", "reference", True), ("gpu", "auto", True)],
)
def test_choice_of_path(backend, convolution, plain, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    trace = jax.make_jaxpr(lambda x, kernel: convolve_depthwise(x, kernel, 1, convolution))
    assert ("conv_general_dilated" in str(trace(*draw((1, 4, 4, 2), (3, 3, 1, 2))))) == plain
