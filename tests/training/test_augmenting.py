import chex
import jax
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.data import augmentation
from multiverse_jax.devices import batch_mesh
from multiverse_jax.training.step import on_mesh

KEYS = jax.random.split(jax.random.key(0), 200)


def coordinates(side=40):
    """A picture whose channels are each pixel's place: down and across, from -0.5 to 0.5."""
    places = (np.arange(side) + 0.5) / side - 0.5
    return np.stack(np.meshgrid(places, places, indexing="ij"), axis=-1).astype(np.float32)


def resampled(aspect, least_area, degrees):
    def one(key):
        return augmentation.resample(coordinates(), aspect, key, (8, 8), least_area, degrees)

    return np.asarray(jax.jit(jax.vmap(one))(KEYS), np.float64)


@pytest.mark.parametrize("aspect", [0.5, 1.0, 2.0])
def test_resized_crops_reach_the_whole_picture_and_keep_their_shape(aspect):
    places = resampled(aspect, 0.4, 0)
    heights = (places[:, -1, 0, 0] - places[:, 0, 0, 0]) * 8 / 7
    widths = (places[:, 0, -1, 1] - places[:, 0, 0, 1]) * 8 / 7 * aspect
    areas = heights * widths / min(aspect, 1) ** 2
    assert 0.399 < areas.min() < 0.45
    assert 0.85 < areas.max() < 1.001
    assert np.abs(np.log(widths / heights)).max() < np.log(4 / 3) + 1e-3
    assert (places.min(axis=(0, 1, 2)) < -0.43).all()
    assert (places.max(axis=(0, 1, 2)) > 0.43).all()


def test_half_of_the_crops_are_mirrored():
    def crops(flip):
        config = mv.make_config({"augment": {"resized_crop": 0.5, "flip": flip}})
        batch = {"image": np.tile(coordinates(8), (200, 1, 1, 1)), "label": np.zeros(200, int)}
        return np.asarray(jax.jit(mv.make_augment(config))(KEYS[0], batch)["image"])

    plain, found = crops(False), crops(True)
    mirrored = found[:, 0, 0, 1] > found[:, 0, -1, 1]
    assert mirrored.mean() == pytest.approx(0.5, abs=0.1)
    plain = np.where(mirrored[:, None, None, None], plain[:, :, ::-1], plain)
    np.testing.assert_allclose(found, plain, atol=1e-5)


def test_a_rotation_is_rigid_even_of_a_stretched_picture():
    places = resampled(2.0, 0, 30) * [1, 2]
    step_down, step_across = places[:, 4, 3] - places[:, 3, 3], places[:, 3, 4] - places[:, 3, 3]
    np.testing.assert_allclose(np.linalg.norm(step_across, axis=1), 1 / 8, atol=1e-5)
    np.testing.assert_allclose((step_down * step_across).sum(axis=1), 0, atol=1e-6)
    angles = np.degrees(np.arctan2(*step_across.T))
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=2)


@given(st.integers(0, 2**31))
def test_interpolation_is_scipys(seed):
    random = np.random.default_rng(seed)
    image, (rows, columns) = random.normal(size=(5, 7, 1)), random.uniform(-1, 8, (2, 3, 3))
    expected = scipy.ndimage.map_coordinates(
        image[..., 0], [rows, columns], order=1, mode="nearest"
    )
    found = jax.jit(augmentation.bilinear)(image, rows, columns)
    np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


def test_erasing_blanks_one_box_in_its_share_of_images():
    erase = jax.vmap(lambda key: augmentation.erase(np.ones((40, 40, 1)), key, 0.3))
    blank = np.asarray(jax.jit(erase)(KEYS))[..., 0] == 0
    areas = blank.mean(axis=(1, 2))
    assert np.mean(areas > 0) == pytest.approx(0.3, abs=0.08)
    assert 0.01 < areas[areas > 0].min() < areas.max() < 0.28
    np.testing.assert_array_equal(blank, blank.any(1)[:, None] & blank.any(2)[:, :, None])


def test_recolouring_keeps_grey_grey_and_stays_within_its_strength():
    image = np.repeat(np.linspace(-1, 1, 4, dtype="f4").reshape(2, 2, 1), 3, axis=2)
    found = np.asarray(jax.jit(jax.vmap(lambda k: augmentation.recolour(image, k, 0.2)))(KEYS))
    assert np.ptp(found, axis=3).max() < 1e-6
    for change in (found.mean(axis=(1, 2, 3)), found.std(axis=(1, 2, 3)) / image.std() - 1):
        assert (change.min(), change.max()) == pytest.approx((-0.2, 0.2), abs=0.02)


def test_mixup_mixes_images_and_labels_alike():
    labels = np.arange(6)
    batch = {"image": np.eye(6, dtype="f4").reshape(6, 1, 1, 6), "label": labels}
    mixed = jax.jit(mv.make_augment(mv.make_config({"augment.mixup": 1.0}), 6))(KEYS[0], batch)
    np.testing.assert_allclose(mixed["image"].reshape(6, 6), mixed["label"], atol=1e-6)
    own, other = mixed["label"][labels, labels], mixed["label"][labels, labels - 1]
    np.testing.assert_allclose(own + other, 1, atol=1e-6)
    assert (own >= other).all()
    assert len(set(own.tolist())) == 6


def test_two_devices_augment_as_one_does():
    amounts = {"resized_crop": 0.5, "rotate": 10, "colour": 0.2, "erase": 0.5, "mixup": 1.0}
    model = {"maps": 2, "layers": 1, "stem_size": 3}
    config = mv.make_config({"augment": amounts, "model": model, "train.convolution": "reference"})
    model = mv.build_model(config, 3)
    start = jax.device_get(mv.create_state(config, model, (4, 4, 3), 1))
    images = np.random.default_rng(0).normal(size=(6, 4, 4, 3)).astype("f4")
    step, batch = mv.make_train_step(config, model, 1), {"image": images, "label": np.arange(6) % 3}
    two, _ = on_mesh(step, batch_mesh(6, jax.devices()))(
        start, jax.tree.map(lambda a: a[None], batch)
    )
    one, _ = jax.jit(step)(start, batch)
    chex.assert_trees_all_close(*jax.device_get((two.params, one.params)), atol=1e-5)
