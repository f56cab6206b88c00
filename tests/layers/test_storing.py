import jax
import jax.numpy as jnp
import numpy as np
import pytest

from multiverse_jax.layers.storing import stored, stored_relu

X = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
X[0, 0] = 0


@pytest.mark.parametrize(("function", "plain"), [(stored, jnp.asarray), (stored_relu, jax.nn.relu)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.vmap,
        lambda f: jax.grad(lambda x: jnp.sum(f(x) * X[::-1])),
        lambda f: jax.hessian(lambda x: jnp.sum(f(x) ** 2)),
    ],
    ids=["value", "vmap", "gradient", "hessian"],
)
def test_storing_changes_no_result(function, plain, transform):
    np.testing.assert_array_equal(jax.jit(transform(function))(X), transform(plain)(X))
