"""The tuned paths inside whole trunks."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from multiverse_jax import RecursiveConvNet
from multiverse_jax.layers.convolution.direct import reference
from multiverse_jax.models import TRUNKS


def convolutions_in_loops(function, *arguments):
    """Counts them in the lowered program, following calls from the bodies of its loops."""
    text = jax.jit(function).lower(*arguments).as_text("hlo")
    bodies = dict(re.findall(r"^(?:ENTRY )?(\S+) \{$(.*?)^\}", text, re.MULTILINE | re.DOTALL))

    def count(name):
        called = re.findall(r"(?:to_apply|body)=([\w.-]+)", bodies[name])
        return bodies[name].count(" convolution(") + sum(map(count, called))

    return sum(map(count, re.findall(r"body=([\w.-]+)", text)))


def test_a_convolution_in_a_loop_is_found():
    def scanned(kernel):
        layer = jax.jit(lambda x, _: (reference(x, kernel, 1), None))
        return jax.lax.scan(layer, jnp.ones((1, 4, 4, 2)), length=3)[0].sum()

    assert convolutions_in_loops(jax.grad(scanned), jnp.ones((3, 3, 2, 2))) == 3


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("recursive", {"maps": 8, "tied": True}),
        ("recursive", {"maps": 8, "tied": False}),
        ("recursive", {"maps": 64}),
        ("recursive", {"convolution": "reference"}),
        ("nin", {}),
        ("scratch", {}),
        ("small", {}),
    ],
)
def test_no_gradient_has_a_convolution_in_a_loop(name, fields):
    trunk, images = TRUNKS[name](**fields), jax.ShapeDtypeStruct((128, 32, 32, 3), jnp.float32)
    variables = jax.eval_shape(trunk.init, jax.random.key(0), images)
    gradient = jax.grad(lambda variables, images: trunk.apply(variables, images).sum())
    assert convolutions_in_loops(gradient, variables, images) == 0


@pytest.mark.parametrize("tied", [True, False])
def test_recursive_net_agrees_with_the_reference_on_one_parameter_tree(tied, float64, optimised):
    random = np.random.default_rng(0)
    images = random.standard_normal((3, 20, 24, 3))
    tuned, plain = (RecursiveConvNet(33, 2, tied, convolution=c) for c in ("auto", "reference"))
    shapes = jax.eval_shape(tuned.init, jax.random.key(0), images)
    assert shapes == jax.eval_shape(plain.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda leaf: random.normal(0, 0.1, leaf.shape), shapes)

    def results(trunk):
        loss = jax.value_and_grad(lambda variables, x: jnp.sin(trunk.apply(variables, x)).sum())
        return jax.tree.leaves(jax.jit(loss)(variables, images))

    for ours, theirs in zip(results(tuned), results(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
