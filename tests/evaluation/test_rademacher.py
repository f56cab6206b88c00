import itertools

import numpy as np
import pytest
import scipy.optimize

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.rademacher import (
    best_copies,
    head_complexity,
    trained_head_complexity,
)


@pytest.mark.parametrize("copies", [1, 2, 4])
def test_best_copies_match_a_constrained_optimiser(copies):
    rng = np.random.default_rng(copies)
    direction = rng.normal(size=4)

    def gram(flat):
        return flat.reshape(4, copies).T @ flat.reshape(4, copies)

    constraints = [{"type": "ineq", "fun": lambda flat: 1 - np.diag(gram(flat))}]
    if copies > 1:
        above = np.triu_indices(copies, 1)
        constraints.append({"type": "eq", "fun": lambda flat: gram(flat)[above]})
    found = scipy.optimize.minimize(
        lambda flat: -np.sum(direction @ flat.reshape(4, copies)),
        rng.normal(size=4 * copies),
        method="SLSQP",
        constraints=constraints,
        tol=1e-9,
    )
    best = best_copies(direction, copies)
    np.testing.assert_allclose(best.T @ best, np.eye(copies), atol=1e-12)
    assert np.sum(direction @ best) == pytest.approx(-found.fun, rel=1e-5)


def test_estimate_and_bound_match_a_sum_over_all_signs():
    rows = np.random.default_rng(0).normal(size=(8, 5))
    directions = np.array(list(itertools.product([-1, 1], repeat=8))) @ rows / 8
    # The mean of 3 orthogonal vectors of norm 2 is any vector of norm 2 / √3.
    suprema = 2 / 3**0.5 * np.linalg.norm(directions, axis=1)
    result = head_complexity(rows, copies=3, norm=2.0, draws=4000)
    assert result.estimate == pytest.approx(suprema.mean(), abs=4 * result.standard_error)
    assert result.standard_error == pytest.approx(suprema.std() / 4000**0.5, rel=0.1)
    below = np.abs(directions).max(axis=1).mean()
    assert result.bound == pytest.approx(5**0.5 * 2 / 3**0.5 * below, rel=0.03)


def test_estimate_is_under_theorem_1_and_falls_as_one_over_root_k():
    rows = np.random.default_rng(1).normal(size=(50, 16)).clip(min=0)
    copies = [1, 2, 4, 8, 16]
    results = [head_complexity(rows, k, draws=500, seed=k) for k in copies]
    assert all(result.estimate < result.bound for result in results)
    slope = np.polyfit(np.log(copies), np.log([result.estimate for result in results]), 1)[0]
    assert slope == pytest.approx(-0.5, abs=0.03)


def test_theorem_1_is_tight_when_all_coordinates_are_equal():
    result = head_complexity(np.arange(6)[:, None] * np.ones(4), copies=3, draws=50)
    assert result.estimate == pytest.approx(result.bound)


@pytest.mark.parametrize(
    ("options", "message"), [({"copies": 4}, "fan-in of 3"), ({"draws": 1}, "2 or more")]
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        head_complexity(np.eye(3), **options)


def test_a_trained_heads_complexity_matches_a_sum_over_all_signs():
    rng = np.random.default_rng(0)
    rows, kernel = rng.normal(size=(8, 3)) * [1, 5, 0.2], rng.normal(size=(2, 3, 4))
    scales = np.sqrt((rows**2).mean(axis=0))
    longest = max(np.linalg.norm(column * scales) for column in (kernel[0] + kernel[1]).T / 2)
    signs = np.array(list(itertools.product((-1, 1), repeat=8)))
    exact = longest * np.linalg.norm(signs @ (rows / scales) / 8, axis=1).mean()
    found = trained_head_complexity(rows, kernel, draws=20_000)
    assert found.estimate == pytest.approx(exact, abs=4 * found.standard_error)


def test_it_is_the_same_for_every_way_of_writing_one_classifier():
    rng = np.random.default_rng(1)
    rows, kernel = rng.normal(size=(30, 5)), rng.normal(size=(1, 5, 4))
    scales, apart = np.array([10, 0.1, -3, 1, 100]), rng.normal(size=kernel.shape)
    alike = [
        (10 * rows, kernel / 10),
        (rows * scales, kernel / scales[:, None]),
        (rows, np.concatenate([kernel + apart, kernel - apart])),
        (np.pad(rows, [(0, 0), (0, 1)]), np.pad(kernel, [(0, 0), (0, 1), (0, 0)], "edge")),
    ]
    expected = trained_head_complexity(rows, kernel).estimate
    assert [trained_head_complexity(*way).estimate for way in alike] == pytest.approx(
        4 * [expected]
    )
    with pytest.raises(UserError, match=r"\(copies, 5, classes\)"):
        trained_head_complexity(rows, kernel[0])
