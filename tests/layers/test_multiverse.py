import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.layers.initializers import identity, orthogonal_copies
from multiverse_jax.layers.recursive import RecursiveStack
from multiverse_jax.losses import mean_abs_cosine
from tests import equations

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype(np.float32)
LAYERS = [
    pytest.param(mv.MultiverseDense(4, copies=3), np.matmul, id="dense"),
    pytest.param(mv.MultiverseConv(4, (3, 3), copies=3), equations.convolve, id="conv"),
]


@pytest.mark.parametrize(("layer", "operation"), LAYERS)
def test_one_copy_each_copy_and_averaged_weights(layer, operation):
    kernel = np.asarray(jax.jit(layer.init)(KEY, IMAGES)["params"]["kernel"])
    bias = np.arange(12, dtype=np.float32).reshape(3, 4)
    variables = {"params": {"kernel": kernel, "bias": bias}}
    expected = np.stack([operation(IMAGES, w) + b for w, b in zip(kernel, bias, strict=True)])

    @jax.jit
    def outputs(copy):
        each = layer.apply(variables, IMAGES, method="each")
        return each, layer.apply(variables, IMAGES, copy), layer.apply(variables, IMAGES)

    for found, wanted in zip(outputs(2), (expected, expected[2], expected.mean(0)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert mean_abs_cosine(kernel) < 1e-6
    with pytest.raises(mv.UserError, match="no copy 3"):
        layer.apply(variables, IMAGES, 3)


@pytest.mark.parametrize(("strides", "pool"), [(2, 1), ((1, 3), 1), ((2, 1), 2)])
def test_strides_are_those_of_flaxs_own_convolution(strides, pool):
    layer = mv.MultiverseConv(4, (3, 2), pool=pool, use_bias=False, strides=strides)
    variables = layer.init(KEY, IMAGES)
    (kernel,) = jax.tree.leaves(variables)
    plain = nn.Conv(4, (3, 2), strides, use_bias=False)
    maps = plain.apply({"params": {"kernel": kernel[0]}}, IMAGES)
    expected = nn.max_pool(maps, (pool, pool), (pool, pool))
    np.testing.assert_allclose(layer.apply(variables, IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize("tied", [True, False])
def test_the_stack_alone_follows_its_equation(tied, float64):
    stack, random = RecursiveStack(3, tied, copies=2), np.random.default_rng(0)
    shapes = jax.eval_shape(stack.init, KEY, IMAGES)["params"]
    assert shapes["kernel"].shape == (3,) * (not tied) + (2, 3, 3, 3, 3)
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), shapes)
    expected = z = IMAGES.astype(np.float64)
    for depth in range(3):
        kernel, bias = (params[name][... if tied else depth][1] for name in ("kernel", "bias"))
        expected = np.maximum(0, bias + equations.convolve(expected, kernel))
    np.testing.assert_allclose(stack.apply({"params": params}, z, 1), expected, atol=1e-10)


def test_orthogonalising_keeps_the_scale_of_the_initialiser():
    kernel = orthogonal_copies(KEY, jax.nn.initializers.normal(0.3), 10, (12, 400))
    np.testing.assert_allclose(kernel.std(axis=(1, 2)), 0.3, rtol=0.05)
    assert mean_abs_cosine(kernel) < 1e-6


@pytest.mark.parametrize(("maps", "copies"), [(4, 2), (7, 3), (5, 5)])
def test_copies_of_the_identity_start_apart_and_pass_the_signal_on(maps, copies):
    kernels = np.asarray(orthogonal_copies(KEY, identity, copies, (3, 3, maps, maps)))
    x = np.random.default_rng(0).uniform(size=(1, 4, 4, maps))
    assert equations.penalty(kernels)[0] == 0
    for kernel in kernels:
        np.testing.assert_array_equal(np.sort(equations.convolve(x, kernel)), np.sort(x))
    np.testing.assert_allclose(equations.convolve(x, kernels.mean(0)).sum(-1), x.sum(-1), 1e-6)


def test_more_copies_than_inputs_are_refused():
    with pytest.raises(mv.UserError, match="1 to 3 orthogonal copies, not 4"):
        mv.MultiverseDense(8, copies=4).init(KEY, jnp.ones((1, 3)))
    with pytest.raises(mv.UserError, match="at least 3 maps"):
        orthogonal_copies(KEY, identity, 3, (3, 3, 2, 2))


@pytest.mark.parametrize(
    ("size", "shape", "message"), [(3, (1, 4, 4, 2), "a pair"), ((3, 3), (4, 4, 2), "a batch")]
)
def test_what_flaxs_own_convolution_would_take_gets_a_message(size, shape, message):
    with pytest.raises(mv.UserError, match=message):
        jax.eval_shape(mv.MultiverseConv(2, size).init, jax.random.key(0), np.ones(shape, "f4"))
