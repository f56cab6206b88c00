import jax
import numpy as np

from multiverse_jax.models.classifier import CosineHead

X = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
HEAD = CosineHead(features=3, scale=16.0)


def scaled_cosines(kernel):
    x = X.astype(np.float64)
    return 16 * (x @ kernel) / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(kernel, axis=0))


def test_logits_are_scaled_cosines():
    variables = HEAD.init(jax.random.key(0), X)
    expected = scaled_cosines(np.asarray(variables["params"]["kernel"][0], np.float64))
    np.testing.assert_allclose(HEAD.apply(variables, X), expected, atol=1e-5)
    np.testing.assert_allclose(HEAD.apply(variables, X, method="each"), [expected], atol=1e-5)


def test_an_input_of_zeros_has_a_finite_gradient():
    variables = HEAD.init(jax.random.key(0), X)
    assert np.isfinite(jax.grad(lambda x: HEAD.apply(variables, x).sum())(0 * X)).all()


def test_it_learns_without_a_bias(new_run):
    model = new_run.train({"head.cosine_scale": 8, "multiverse.copies": 1})
    assert list(model.params["head"]) == ["kernel"]
    assert new_run.result()["test_error"] < 0.2
    assert "complexity_factor" not in new_run.result()
