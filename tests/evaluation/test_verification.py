import itertools
import statistics
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation import arrays
from multiverse_jax.evaluation.verification import (
    all_pairs_accuracy,
    cosine_scores,
    pair_accuracy,
    roc,
)

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)

# (score, same, fold). So few values make ties and folds of one label common.
scored_pairs = st.lists(
    st.tuples(st.integers(-3, 3), st.booleans(), st.integers(0, 3)), max_size=20
).map(lambda pairs: [*pairs, (1, True, 0), (0, False, 1)])


def accuracy_at(threshold, pairs):
    return statistics.mean((score > threshold) == same for score, same, _ in pairs)


def search_threshold(pairs):
    scores = sorted({score for score, _, _ in pairs})
    middles = [(low + high) / 2 for low, high in itertools.pairwise(scores)]
    return max([scores[0] - 1e-3, *middles, scores[-1]], key=lambda t: accuracy_at(t, pairs))


def test_cosine_scores_match_the_definition(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 20)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9, 4)).astype(np.float32)
    first, second = rng.integers(9, size=(2, 23))
    exact = rows.astype(np.float64)
    expected = [
        x @ y / np.sqrt((x @ x) * (y @ y)) for x, y in zip(exact[first], exact[second], strict=True)
    ]
    np.testing.assert_allclose(cosine_scores(rows, first, second), expected, rtol=1e-12)


def test_zero_vectors_score_zero_and_the_input_is_untouched():
    rows = np.array([[0.0, 0.0], [3.0, 4.0]])
    assert cosine_scores(rows, [0, 0], [0, 1]).tolist() == [0, 0]
    assert rows[1].tolist() == [3, 4]


@quick
@given(scored_pairs)
def test_pair_accuracy_matches_a_search_over_thresholds(pairs):
    expected = []
    for fold in sorted({pair[2] for pair in pairs}):
        threshold = search_threshold([pair for pair in pairs if pair[2] != fold])
        expected.append(accuracy_at(threshold, [pair for pair in pairs if pair[2] == fold]))
    result = pair_accuracy(*zip(*pairs, strict=True))
    assert result.fold_accuracies == pytest.approx(expected)
    assert result.accuracy == pytest.approx(statistics.mean(expected))
    assert result.standard_error == pytest.approx(statistics.stdev(expected) / len(expected) ** 0.5)
    assert accuracy_at(result.threshold, pairs) == accuracy_at(search_threshold(pairs), pairs)


def test_a_fold_does_not_choose_its_own_threshold():
    result = pair_accuracy([0, 1, 10, 11], [0, 1, 0, 1], ["b", "b", "a", "a"])
    assert result.fold_accuracies == (0.5, 0.5)


def test_equal_scores_are_never_split():
    assert pair_accuracy([0.3] * 8, [0] * 4 + [1] * 4, [0, 1] * 4).accuracy == 0.5


def test_neighbouring_floats_are_told_apart():
    assert pair_accuracy([np.nextafter(1, 0), 1] * 2, [0, 1] * 2, [0, 0, 1, 1]).accuracy == 1


def test_a_threshold_that_accepts_all_is_finite_and_holds_in_float32():
    scores = np.float32([0.1, 0.2, 0.3, 0.4])
    threshold = pair_accuracy(scores, [1, 1, 0, 1], [0, 1, 0, 1]).threshold
    assert np.isfinite(threshold)
    assert (scores > threshold).all()


@quick
@given(scored_pairs, st.floats(0, 1))
def test_roc_matches_counting(pairs, limit):
    scores, same, _ = map(np.array, zip(*pairs, strict=True))
    curve = roc(scores, same)

    def rates(threshold):
        return np.mean(scores[~same] > threshold), np.mean(scores[same] > threshold)

    np.testing.assert_allclose(
        [rates(threshold) for threshold in curve.thresholds],
        np.stack([curve.false_accept_rates, curve.true_accept_rates], axis=1),
    )
    assert curve.auc == pytest.approx(np.mean(np.sign(scores[same, None] - scores[~same]) + 1) / 2)
    points = [rates(threshold) for threshold in range(-4, 4)]
    assert curve.true_accept_rate(limit) == max(true for false, true in points if false <= limit)
    assert curve.equal_error_rate <= min(max(false, 1 - true) for false, true in points) + 1e-12
    assert curve.equal_error_rate >= max(min(false, 1 - true) for false, true in points) - 1e-12


def test_equal_error_rate_is_interpolated_across_a_tie():
    # The curve runs straight from (0, 1/2) to (1, 1) and meets true = 1 - false at 1/3.
    assert roc([2, 1, 1], [1, 1, 0]).equal_error_rate == pytest.approx(1 / 3)


@pytest.mark.parametrize("offset", [0, 1000])
def test_all_pairs_accuracy_matches_a_search_over_listed_pairs(offset, monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 500)
    rng = np.random.default_rng(1)
    labels = rng.integers(4, size=40)
    rows = rng.normal(size=(4, 5))[labels] + rng.normal(size=(40, 5)) + offset
    first, second = np.triu_indices(40, 1)
    scores, same = cosine_scores(rows, first, second), labels[first] == labels[second]
    best = max(np.mean(scores[same] > t) + np.mean(scores[~same] <= t) for t in scores) / 2
    assert all_pairs_accuracy(rows, labels) == pytest.approx(
        best, abs=1e-12 if not offset else 1e-3
    )


@pytest.mark.parametrize("value", [0.0, 0.7])
def test_collapsed_embeddings_verify_at_chance(value):
    assert all_pairs_accuracy(np.full((6, 3), value), [0, 0, 0, 1, 1, 2]) == 0.5


def test_all_pairs_accuracy_never_holds_all_scores():
    images = 5000
    rows = np.random.default_rng(2).normal(size=(images, 2))
    tracemalloc.start()
    try:
        all_pairs_accuracy(rows, np.arange(images) % 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * images**2


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (pair_accuracy, ([1, 0], [1, 0], [3, 3]), "one fold"),
        (pair_accuracy, ([1, np.nan], [1, 0], [0, 1]), "scores hold NaN"),
        (pair_accuracy, ([1, -np.inf], [1, 0], [0, 1]), "infinity"),
        (pair_accuracy, (["a", "b"], [1, 0], [0, 1]), "real numbers"),
        (pair_accuracy, ([1, 0, 2], [1, 0], [0, 1]), "shapes"),
        (pair_accuracy, ([1, 0], [1, 0], [0, 1, 2]), "folds have shape"),
        (pair_accuracy, ([1, 0], [1, 0], [0, np.nan]), "folds hold NaN"),
        (pair_accuracy, ([1, 0], [1, 0], [0, None]), "mix types"),
        (pair_accuracy, ([1, 0], [1, -1], [0, 1]), "other than 0 and 1"),
        (pair_accuracy, ([1, 0], [1, 1], [0, 1]), "both same and different"),
        (pair_accuracy, ([], [], []), "both same and different"),
        (lambda rate: roc([1, 0], [1, 0]).true_accept_rate(rate), (5,), "from 0 to 1"),
        (cosine_scores, (np.eye(2), [0], [2]), "from 0 to 1"),
        (cosine_scores, (np.eye(2), [-1], [0]), "from 0 to 1"),
        (cosine_scores, (np.eye(2), [0, 1], [0]), "shapes"),
        (cosine_scores, (np.ones(2), [0], [1]), "embeddings have shape"),
        (all_pairs_accuracy, (np.eye(2), [0, 1]), "the same class"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(UserError, match=message):
        function(*arguments)
