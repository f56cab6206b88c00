import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from multiverse_jax.data.splits import hold_out, subset

class_sizes = st.lists(st.integers(1, 60), min_size=1, max_size=8)


@given(class_sizes, st.floats(0, 0.99))
def test_every_class_keeps_an_image(sizes, fraction):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    assert set(labels[~hold_out(labels, fraction)]) == set(labels)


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
