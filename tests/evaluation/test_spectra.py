import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation import arrays
from multiverse_jax.evaluation.spectra import (
    covariance_spectrum,
    effective_rank,
    fisher_spectrum,
    second_classifier,
)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 50)


def clusters(images, dimensions, classes=4):
    rng = np.random.default_rng(0)
    labels = np.append(np.arange(classes), rng.integers(classes, size=images - classes))
    centres = rng.normal(2, 1, (classes, dimensions))
    return centres[labels] + rng.normal(size=(images, dimensions)), labels


def between_and_within(rows, labels):
    means = np.stack([rows[labels == label].mean(axis=0) for label in labels])
    return np.cov(means.T, bias=True), np.cov((rows - means).T, bias=True)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40), (7, 7)])
@pytest.mark.parametrize("centred", [False, True])
def test_covariance_spectrum_matches_singular_values(shape, centred):
    rows = clusters(*shape)[0].astype(np.float32)
    exact = rows.astype(np.float64)
    expected = scipy.linalg.svdvals(exact - centred * exact.mean(axis=0)) ** 2 / len(rows)
    np.testing.assert_allclose(covariance_spectrum(rows, centred), expected, atol=1e-11)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 10) | st.integers(0, 10**4), max_size=12))
def test_effective_rank_is_the_fewest_eigenvalues_that_hold_the_trace(values):
    largest = sorted(values, reverse=True)
    enough = [n for n in range(len(values) + 1) if sum(largest[:n]) >= 0.999 * sum(values)]
    assert effective_rank(values) == min(enough)


@pytest.mark.parametrize("classes", [3, 9])
def test_fisher_spectrum_matches_the_generalised_eigenproblem(classes):
    rows, labels = clusters(60, 5, classes)
    expected = scipy.linalg.eigvalsh(*between_and_within(rows, labels))[::-1]
    np.testing.assert_allclose(fisher_spectrum(rows, labels), expected, atol=1e-10)


@pytest.mark.parametrize("dimensions", [20, 16_384])
def test_fisher_spectrum_ignores_rounding_noise_in_the_null_space(dimensions):
    rows, labels = clusters(60, 5)
    lift = np.random.default_rng(1).normal(size=(5, dimensions)).astype(np.float32)
    lifted = rows.astype(np.float32) @ lift + 3
    np.testing.assert_allclose(
        fisher_spectrum(lifted, labels), fisher_spectrum(rows, labels), rtol=1e-4
    )


def test_fisher_spectrum_of_few_images_matches_the_pseudo_inverse():
    rows, labels = clusters(12, 30)
    between, within = between_and_within(rows, labels)
    values = np.linalg.eigvals(np.linalg.pinv(within, rcond=1e-10) @ between).real
    np.testing.assert_allclose(fisher_spectrum(rows, labels), np.sort(values)[::-1][:8], atol=1e-9)


def test_collapsed_embeddings_have_no_spectrum():
    assert effective_rank(covariance_spectrum(np.zeros((4, 3)))) == 0
    assert fisher_spectrum(np.full((4, 3), 0.1), [0, 0, 1, 1]).size == 0


@pytest.mark.parametrize("images", [5, 30])
def test_second_classifier_is_orthogonal_scores_alike_and_attains_eq_24(images):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(images, 3)) @ rng.normal(size=(3, 8))
    first = 3 * rng.normal(size=(8, 4))
    second = second_classifier(first, rows)
    np.testing.assert_allclose(rows @ second, rows @ first, atol=1e-9)
    np.testing.assert_allclose(np.sum(first * second, axis=0), 0, atol=1e-9)
    null = scipy.linalg.null_space(rows)
    for w, other in zip(first.T, second.T, strict=True):
        shortest = np.linalg.lstsq((null.T @ w)[None], [-w @ w])[0]
        np.testing.assert_allclose(other, w + null @ shortest, atol=1e-9)
        assert shortest @ shortest == pytest.approx((w @ w) ** 2 / np.sum((null.T @ w) ** 2))


def test_eq_24_as_printed_fails_for_a_short_classifier():
    w = np.array([0.3, 0.4])
    shift = second_classifier(w, [[1, 0]]) - w
    assert shift @ shift < (w @ w) / w[1] ** 2


def test_a_larger_null_space_needs_a_shorter_second_classifier():
    rows, _ = clusters(40, 6)
    w = np.random.default_rng(3).normal(size=6)
    norms = [np.linalg.norm(second_classifier(w, rows, rank)) for rank in range(6)]
    assert np.all(np.diff(norms) > 0)


def test_a_zero_column_is_its_own_second_classifier():
    assert second_classifier([[0, 1], [0, 1]], [[1, 0]]).tolist() == [[0, 1], [0, -1]]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (covariance_spectrum, ([[1, np.nan]],), "NaN"),
        (covariance_spectrum, (np.zeros((0, 3)),), "shape"),
        (effective_rank, (np.eye(2),), "shape"),
        (effective_rank, ([1], 99.9), "at most 1"),
        (fisher_spectrum, (np.eye(3), [0, 1]), "labels have shape"),
        (second_classifier, ([1, 2], np.eye(2)), "No second classifier"),
        (second_classifier, ([1, 2, 3], np.eye(2)), "2 rows"),
        (second_classifier, ([1, 2], np.eye(2), -1), "0 or more"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(UserError, match=message):
        function(*arguments)
