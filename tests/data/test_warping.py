import jax
import numpy as np

from multiverse_jax.data.warping import warp

# Each pixel holds its own row and column, so a result shows where it was taken from.
PLACES = np.stack(np.mgrid[:24, :40], axis=-1).astype(np.float32)
KEYS = jax.random.split(jax.random.key(0), 50)


def warped(strength, flip=False):
    return np.asarray(jax.vmap(lambda key: warp(PLACES, key, strength, flip))(KEYS))


def test_the_middle_moves_and_every_part_of_the_picture_stays_in_view():
    results = warped(0.2)
    assert results[:, 12, 20].std(axis=0).min() > 1
    for result in results:
        seen = np.histogram2d(*result.reshape(-1, 2).T, bins=(8, 13), range=[(0, 23), (0, 39)])[0]
        assert seen.all()
        corners = np.ix_([0, -1], [0, -1])
        np.testing.assert_allclose(result[corners], PLACES[corners], atol=1e-4)


def test_about_half_are_mirrored_and_only_if_that_is_asked_for():
    def mirrored(results):
        return np.mean(results[:, 0, 0, 1] > 38)

    assert mirrored(warped(0.2)) == 0
    assert 0.3 < mirrored(warped(0.2, flip=True)) < 0.7
