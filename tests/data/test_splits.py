import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from multiverse_jax.data.splitting import hold_out, hold_out_by_order, hold_out_by_place, subset

NAMES = list("abcdefgh")
class_sizes = st.lists(st.integers(1, 60), min_size=1, max_size=8)


@given(class_sizes, st.floats(0, 0.99))
def test_every_class_keeps_an_image(sizes, fraction):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    places = np.random.default_rng(0).random(len(labels))
    by_place = hold_out_by_place(labels, places, fraction)
    for held in (hold_out(labels, fraction), hold_out_by_order(labels, NAMES, fraction), by_place):
        assert set(labels[~held]) == set(labels)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=80), st.floats(0, 0.9))
def test_appending_rows_moves_none(labels, fraction):
    labels, half = np.array(labels), len(labels) // 2
    held = hold_out_by_order(labels, NAMES, fraction)
    assert held[:half].tolist() == hold_out_by_order(labels[:half], NAMES, fraction).tolist()
    assert held.tolist() == hold_out_by_order(labels + 1, ["new", *NAMES], fraction).tolist()
    assert np.abs(np.bincount(labels, held) - fraction * np.bincount(labels)).max() <= 1


def test_a_class_that_chance_leaves_out_or_takes_whole_is_corrected():
    labels, places = np.repeat([0, 1], 10), np.r_[np.linspace(0.9, 0.5, 10), np.zeros(10)]
    assert np.flatnonzero(hold_out_by_place(labels, places, 0.2)).tolist() == list(range(9, 15))


@given(class_sizes, st.integers(1, 9))
def test_classes_keep_their_proportions(sizes, tenths):
    labels = np.repeat(np.arange(len(sizes)), 10 * np.array(sizes))
    assert np.bincount(labels[hold_out(labels, tenths / 10)]).tolist() == [
        tenths * size for size in sizes
    ]


@given(class_sizes, st.integers(1, 100))
def test_subsets_are_nested_and_reach_every_class(sizes, count):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    chosen = subset(labels, count)
    assert chosen.sum() == min(count, len(labels))
    assert len(set(labels[chosen])) == min(count, len(sizes))
    assert subset(labels, count + 7)[chosen].all()
