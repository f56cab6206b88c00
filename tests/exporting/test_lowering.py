import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.exporting import onnx
from multiverse_jax.exporting.c.layers import check_operators
from multiverse_jax.exporting.graph import multiply_adds, ordered
from multiverse_jax.exporting.lowering import lower
from tests.exporting import networks
from tests.exporting.networks import IMAGES, SHAPE, conv, graph_and_function
from tests.exporting.runtimes import in_onnxruntime

KERNEL = np.ones((3, 3, 3, 3), "f4")


def operators(function):
    graph = lower(lambda images: {"y": function(images.astype("float32"))}, SHAPE)
    return [node.op for node in ordered(graph) if node.op not in ("input", "constant")]


def assert_exports(network):
    graph, function = graph_and_function(network)
    (found,) = in_onnxruntime(onnx.written(graph, {})[0], IMAGES)
    np.testing.assert_allclose(found, jax.jit(function)(IMAGES)["y"], atol=1e-4)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: jnp.where(x > 0, x, 0), ["relu"]),
        (lambda x: jnp.clip(x, 0, 6), ["relu6"]),
        (lambda x: x * nn.relu6(x + 3) / 6, ["hard_swish"]),
        (nn.hard_sigmoid, ["hard_sigmoid"]),
        (lambda x: nn.gelu(x, approximate=False), ["gelu"]),
        (lambda x: 0.5 * x * (1 + jax.lax.erf(x / 2**0.5)), ["gelu"]),
        (lambda x: nn.leaky_relu(x, 0.2), ["leaky_relu"]),
        (lambda x: jnp.maximum(x, 1e-20), ["maximum"]),
        (lambda x: jnp.clip(x, 0, 1e6), ["relu", "minimum"]),
    ],
)
def test_activations_are_known_however_they_are_spelled_and_near_misses_are_not(function, expected):
    assert operators(function) == expected


def test_batch_norms_and_biases_leave_no_operator(lowered):
    graph, _ = lowered(networks.mobile)
    (scaling,) = [node for node in ordered(graph) if node.op == "affine"]
    assert scaling.inputs[0].op == "input"


def test_a_value_with_two_readers_is_not_scaled_for_one_of_them():
    def forked(x):
        x = conv(x)
        pooled = nn.max_pool(x, (2, 2), padding="SAME")
        return networks.norm(x) + nn.relu(pooled) * networks.norm(pooled) + x

    assert_exports(forked)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_runs_in_its_own_direction(reverse):
    def step(x, shift):
        return jnp.tanh(x + shift), None

    shifts = np.array([1, -2, 0.5], "f4")
    assert_exports(jax.checkpoint(lambda x: jax.lax.scan(step, x, shifts, reverse=reverse)[0]))


@pytest.mark.parametrize("margin", [1, 3])
def test_even_padding_by_the_edge_suits_plain_c_too(margin):
    def network(x):
        x = jnp.pad(conv(x), [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode="edge")
        return conv(x, padding="VALID")

    assert_exports(network)
    check_operators(graph_and_function(network)[0])


def test_constants_may_be_unpacked_or_stretched_to_the_batch():
    def network(x):
        scale, shift = jnp.arange(6.0).reshape(2, 1, 1, 1, 3)
        return x * scale + shift + jnp.ones_like(x)

    assert_exports(network)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sin, "uses sin,"),
        (nn.elu, "uses expm1,"),
        (lambda x: jnp.where(x > 1, x, 0), "uses the comparison gt"),
        (lambda x: x.transpose(0, 2, 1, 3), "uses transpose,"),
        (lambda x: x.astype("bfloat16"), "new_dtype=bfloat16"),
        (lambda x: x - x.sum(0, keepdims=True), "reduce_sum across the images"),
        (lambda x: jnp.flip(x, 0), "rev across the images"),
        (lambda x: x.reshape(-1, 3), "reshape across the images"),
        (lambda x: jax.lax.reshape(x, x.shape, (0, 2, 1, 3)), r"dimensions=\(0, 2, 1, 3\)"),
        (lambda x: jax.lax.conv_transpose(x, KERNEL, (2, 2), "SAME"), r"lhs_dilation=\(2, 2\)"),
        (lambda x: jax.lax.conv(x, np.ones((2, 9, 1, 1), "f4"), (1, 1), "SAME"), "dimension_num"),
        (lambda x: jax.lax.pad(x, 0.0, [(0, 0, 0), *[(0, 0, 1)] * 3]), "pad with padding_config"),
        (lambda x: nn.max_pool(x[..., None], (1, 1, 2)), "reduce_window_max with window_dim"),
        (lambda x: jnp.einsum("nhwc,nhvc->nhwv", x, x), "dot_general with a second operand"),
        (
            lambda x: jax.lax.reduce_window(
                x, 0.0, jax.lax.add, (1, 2, 2, 1), (1,) * 4, "VALID", window_dilation=(1, 2, 2, 1)
            ),
            "window_dilation",
        ),
    ],
)
def test_anything_else_is_refused_by_name(function, message):
    with pytest.raises(mv.UserError, match=message):
        operators(function)


def test_multiply_adds_count_groups_and_strides(lowered):
    graph, _ = lowered(networks.grouped)
    layers = [9 * 10 * 6 * 27, 9 * 10 * 4 * 27, 9 * 5 * 8 * 9, 5 * 3 * 8 * 25]
    assert multiply_adds(graph) == sum(layers)


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.T.reshape(2, 3, 4).sum(axis=0).T.reshape(-1)[1:7:2],
        lambda w: jax.lax.rsqrt(jnp.maximum(jnp.square(-w), 2))[0, :3] / jnp.sqrt(w[1, 3:]),
        lambda w: w[0, :3] + w[3, 3:].astype(int) // 2 - jnp.exp(w[2, :3] / 9),
    ],
)
def test_weights_are_prepared_as_jax_would(change):
    weights = np.arange(1, 25, dtype=np.float32).reshape(4, 6)
    graph = lower(lambda x, w: {"y": x * change(w)[None, None, None]}, (2, 2, 3), weights)
    np.testing.assert_allclose(graph["y"]["scale"], change(jnp.asarray(weights)), rtol=1e-6)
