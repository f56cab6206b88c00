import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.losses import mean_abs_cosine
from tests import equations


@settings(max_examples=6)
@given(st.integers(1, 4), st.sampled_from([(5, 3), (2, 2, 3, 4)]), st.integers(0, 99))
@example(1, (5, 3), 0)
def test_penalties_of_eq_3_and_eq_6_match_numpy(copies, shape, seed):
    kernel = np.random.default_rng(seed).normal(size=(copies, *shape))
    with jax.enable_x64():
        for copy in [None, *range(copies)]:
            found = jax.jit(jax.value_and_grad(mv.orthogonality_penalty))(kernel, copy)
            for actual, expected in zip(found, equations.penalty(kernel, copy), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_smoothing_spreads_a_share_of_the_target_over_all_classes(float64):
    logits, labels = np.random.default_rng(0).normal(size=(2, 3, 4)), np.array([3, 0, 1])
    targets = 0.8 * np.eye(4)[labels] + 0.2 / 4
    expected = -(targets * np.log(equations.softmax(logits))).sum(-1).mean()
    assert mv.multiverse_loss(logits, labels, smoothing=0.2) == pytest.approx(expected, rel=1e-12)


def test_soft_labels_match_numpy_when_there_are_as_many_classes_as_examples(float64):
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(3, 3, 3)), random.dirichlet(np.ones(3), 3)
    targets, probabilities = 0.8 * labels + 0.2 / 3, equations.softmax(logits)
    loss, gradient = jax.value_and_grad(mv.multiverse_loss)(logits, labels, smoothing=0.2)
    np.testing.assert_allclose(loss, -(targets * np.log(probabilities)).sum(-1).mean())
    np.testing.assert_allclose(gradient, (probabilities - targets) / 9, atol=1e-12)


@pytest.mark.parametrize(
    "labels", [np.eye(3, dtype=int), np.arange(3.0), np.ones((3, 1)), np.ones(3, bool)]
)
def test_labels_whose_dtype_and_shape_disagree_are_refused(labels):
    with pytest.raises(mv.UserError, match=r"integers \(3,\).*floats \(3, 3\)"):
        mv.multiverse_loss(np.zeros((3, 3, 3)), labels)


def test_eq_3_and_its_gradient_match_numpy(float64):
    random = np.random.default_rng(1)
    features, kernel = random.normal(size=(6, 5)), random.normal(size=(3, 5, 4))
    labels = random.integers(0, 4, 6)
    terms = [equations.cross_entropy(features @ copy, labels) for copy in kernel]
    overlap, d_overlap = equations.penalty(kernel)

    loss, gradient = jax.value_and_grad(lambda w: mv.multiverse_loss(features @ w, labels, w, 0.3))(
        kernel
    )

    np.testing.assert_allclose(loss, np.mean([term for term, _ in terms]) + 0.3 * overlap)
    expected = np.stack([features.T @ d_logits for _, d_logits in terms]) / 3 + 0.3 * d_overlap
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


def test_logits_without_copies_are_refused():
    with pytest.raises(mv.UserError, match=r"\(k, 3, classes\).*each"):
        mv.multiverse_loss(np.zeros((3, 4)), np.zeros(3, int))


def test_a_penalty_without_the_kernel_is_refused():
    with pytest.raises(ValueError, match="kernel"):
        mv.multiverse_loss(np.zeros((2, 3, 4)), np.zeros(3, int), penalty=0.1)


@pytest.mark.parametrize(
    ("columns", "cosine"), [([[2, 0], [0, 5]], 0), ([[1, 1], [-3, -3]], 1), ([[1, 0], [3, 4]], 0.6)]
)
def test_mean_abs_cosine(columns, cosine):
    assert mean_abs_cosine(np.array(columns, float)[..., None]) == pytest.approx(cosine, abs=1e-6)
