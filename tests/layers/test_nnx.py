"""The NNX modules against the linen ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import multiverse_jax as mv
from multiverse_jax import nnx as ours
from multiverse_jax.layers.recursive import RecursiveStack
from multiverse_jax.losses import mean_abs_cosine
from tests.layers.test_convolution_in_models import convolutions_in_loops

X = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype(np.float32)
DENSE = mv.MultiverseDense, ours.MultiverseDense, (4,)
CONV = mv.MultiverseConv, ours.MultiverseConv, (4, (3, 3))
STACK = RecursiveStack, ours.RecursiveStack, (3,)


def both(kind, **options):
    linen, native, arguments = kind
    return (
        linen(*arguments, copies=2, **options),
        native(3, *arguments, copies=2, rngs=nnx.Rngs(0), **options),
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DENSE, {}),
        (DENSE, {"use_bias": False}),
        (CONV, {"pool": 2}),
        (CONV, {"strides": (2, 1), "use_bias": False, "convolution": "reference"}),
        (STACK, {}),
        (STACK, {"tied": False}),
        (STACK, {"tied": False, "use_bias": False}),
    ],
)
def test_the_same_weights_give_the_same_numbers_and_gradients(kind, options):
    linen, native = both(kind, **options)
    graph, state = nnx.split(native)
    shapes = jax.eval_shape(linen.init, jax.random.key(0), X)["params"]
    assert jax.eval_shape(lambda: nnx.to_pure_dict(state)) == shapes
    assert ("bias" in shapes) == options.get("use_bias", True)
    random = np.random.default_rng(1)
    params = jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype("f4"), shapes)

    def results(make):
        def loss(params, x, copy):
            layer = make(params)
            outputs = [layer(x), layer(x, copy), *([] if kind is STACK else [layer.each(x)])]
            return sum(jnp.sin(output).sum() for output in outputs), outputs

        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, X, 1))

    expected = results(lambda params: linen.bind({"params": params}))
    found = results(lambda params: nnx.merge(graph, jax.tree.map(nnx.Param, params)))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("kind", [DENSE, CONV, STACK])
@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        (jnp.bfloat16, "float32", "bfloat16"),
        (None, "bfloat16", "bfloat16"),
        (None, "uint8", "float32"),
    ],
)
def test_dtype_sets_the_arithmetic_and_not_the_weights(kind, dtype, given, expected):
    (linen, native), x = both(kind, dtype=dtype), jnp.ones(X.shape, given)
    y, variables = jax.eval_shape(linen.init_with_output, jax.random.key(0), x)
    assert y.dtype == jax.eval_shape(lambda: native(x)).dtype == expected
    assert {leaf.dtype.name for leaf in jax.tree.leaves([variables, native])} == {"float32"}


def test_untied_depths_start_apart_and_their_copies_orthogonal():
    _, stack = both(STACK, tied=False, kernel_init=nnx.initializers.he_normal())
    kernels = stack.kernel[...]
    assert jax.vmap(mean_abs_cosine)(kernels).max() < 1e-6
    assert not np.allclose(kernels[0], kernels[1])


@pytest.mark.parametrize("tied", [True, False])
def test_the_stacks_gradient_has_no_convolution_in_a_loop(tied):
    _, stack = both(STACK, tied=tied)
    assert convolutions_in_loops(jax.grad(lambda stack: stack(X).sum()), stack) == 0


def test_an_input_of_another_width_is_refused():
    with pytest.raises(mv.UserError, match=r"\(N, H, W, 3\), not the shape \(2, 5, 6, 2\)"):
        both(CONV)[1](X[..., :2])
