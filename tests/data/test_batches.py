import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from multiverse_jax.data.augmentation import augment
from multiverse_jax.data.batches import BatchOrder


@given(st.integers(20, 200), st.integers(1, 20), st.integers(0, 2**31 - 2))
def test_each_epoch_is_a_new_order_without_repeats(examples, batch_size, seed):
    def epoch(number, seed):
        order = BatchOrder(examples, batch_size, seed)
        steps = range(number * order.steps_per_epoch, (number + 1) * order.steps_per_epoch)
        return np.concatenate([order.rows(step) for step in steps]).tolist()

    first = epoch(0, seed)
    assert len(set(first)) == len(first) == examples - examples % batch_size
    assert epoch(1, seed) != first != epoch(0, seed + 1)
    assert epoch(0, seed) == first


def test_a_balanced_epoch_draws_each_class_equally_and_reaches_all_of_a_small_one():
    labels = np.repeat([0, 2, 3], [4, 20, 66])
    order = BatchOrder(90, 10, 0, labels)
    first, second = (np.concatenate([order.rows(9 * e + i) for i in range(9)]) for e in (0, 1))
    assert np.bincount(labels[first]).tolist() == [30, 0, 30, 30]
    assert len(set(first)) == 4 + 20 + 30
    assert set(first) != set(second)


def test_augmentation_gives_every_flip_and_shift_and_nothing_else():
    image = np.arange(1, 13, dtype=np.float32).reshape(3, 4, 1)
    images, keys = np.stack([image] * 300), jax.random.split(jax.random.key(0), 300)
    allowed = {
        np.pad(side, [(1, 1), (1, 1), (0, 0)])[top : top + 3, left : left + 4].tobytes()
        for side in (image, image[:, ::-1])
        for top in range(3)
        for left in range(3)
    }
    found = np.asarray(jax.jit(augment, static_argnums=(2, 3))(images, keys, True, 1))
    assert {result.tobytes() for result in found} == allowed
    np.testing.assert_array_equal(augment(images, keys, False, 0), images)
