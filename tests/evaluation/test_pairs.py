import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.pairs import draw_pairs


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 4), max_size=15), st.integers(1, 60), st.integers(1, 10))
def test_pairs_are_distinct_true_and_balanced(labels, count, fold_count):
    labels = np.array([3, *labels, 0, 3])
    kinds = [a == b for a, b in itertools.combinations(labels, 2)]
    expected = min(count, sum(kinds), len(kinds) - sum(kinds))
    first, second, same, folds = draw_pairs(labels, count, fold_count)
    assert same.sum() == (~same).sum() == expected
    assert len({frozenset(pair) for pair in zip(first, second, strict=True)}) == 2 * expected
    assert (first != second).all()
    np.testing.assert_array_equal(same, labels[first] == labels[second])
    sizes = np.bincount(folds[same], minlength=fold_count)
    np.testing.assert_array_equal(sizes, np.bincount(folds[~same], minlength=fold_count))
    assert np.ptp(sizes) <= 1


def test_the_papers_pairs_depend_only_on_which_images_share_a_class():
    labels = np.arange(1000) % 10
    pairs = draw_pairs(labels)
    assert np.bincount(pairs[3]).tolist() == [600] * 10
    np.testing.assert_array_equal(pairs, draw_pairs([f"class {99 - label}" for label in labels]))


def test_pairs_are_uniform_over_unequal_classes():
    labels = np.repeat([0, 1, 2], [100, 200, 400])
    first, second, same, _ = draw_pairs(labels)
    every = np.triu_indices(len(labels), 1)
    for kind in (True, False):
        of_kind = (labels[every[0]] == labels[every[1]]) == kind
        expected = np.bincount(labels[np.stack(every)[:, of_kind]].ravel()) / of_kind.sum()
        drawn = np.bincount(labels[np.stack([first, second])[:, same == kind]].ravel()) / 3000
        np.testing.assert_allclose(drawn, expected, atol=0.05)


def test_more_pairs_than_memory_could_list():
    labels = np.arange(300_000) % 7
    first, second, same, _ = draw_pairs(labels)
    assert len(same) == 6000
    np.testing.assert_array_equal(same, labels[first] == labels[second])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 2],), "the same class"),
        (([5, 5, 5],), "different classes"),
        (([],), "different classes"),
        (([0, 0, 1], 0), "at least 1"),
        (([[0, 0, 1]],), "shape"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        draw_pairs(*arguments)
