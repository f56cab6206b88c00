import dataclasses

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

import multiverse_jax as mv
from multiverse_jax.data import whitening
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.training.feed import augmented_sheet
from multiverse_jax.training.setup import set_up
from tests.tiny import tiny_arrays


def smooth_images(count, height, width, channels, seed=0):
    """Neighbouring pixels and the channels of a pixel are alike, as in photos."""
    noise = np.random.default_rng(seed).normal(size=(count, height, width, channels))
    smooth = scipy.ndimage.gaussian_filter(noise, (0, 1.5, 1.5, 1))
    return (128 + 40 * (smooth / smooth.std() + 0.3 * noise)).clip(0, 255).astype(np.uint8)


def plain_for(images):
    return Preprocessing(*images.shape[1:], mean=(128 / 255,), std=(40 / 255,))


def patches_around_every_pixel(images):
    (_, height, width, _), reach = images.shape, np.arange(whitening.SIDE) - whitening.SIDE // 2
    return np.array(
        [
            image[np.clip(y + reach, 0, height - 1)][:, np.clip(x + reach, 0, width - 1)]
            for image in images
            for y in range(height)
            for x in range(width)
        ]
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_each_pixel_is_the_middle_of_its_patch_after_zca(channels):
    images = smooth_images(20, 9, 12, channels)
    standardised = (images - 128.0) / 40
    patches = patches_around_every_pixel(standardised)
    rows = patches.reshape(len(patches), -1)
    damped = rows.T @ rows / len(rows) + whitening.DAMPING * np.eye(rows.shape[1])
    white = (rows @ scipy.linalg.fractional_matrix_power(damped, -0.5)).reshape(patches.shape)
    expected = white[:, whitening.SIDE // 2, whitening.SIDE // 2].reshape(images.shape)
    expected *= np.sqrt(np.mean(standardised**2) / np.mean(expected**2))
    found = plain_for(images).whitened(images).apply(images)
    # The filter is fitted to a sample of these patches.
    assert np.std(found - expected) < 0.05


def test_new_images_of_another_size_lose_their_correlations_and_keep_their_variance():
    fitted_on, new = smooth_images(50, 16, 16, 3), smooth_images(50, 20, 30, 3, seed=1)
    plain = plain_for(fitted_on)
    before, after = (np.asarray(p.apply(new)) for p in (plain, plain.whitened(fitted_on)))
    for axis in (1, 2, 3):
        old, left = (np.mean(x * np.roll(x, 1, axis)) / np.mean(x**2) for x in (before, after))
        assert old > 0.5
        assert abs(left) < 0.25
    assert after.std() == pytest.approx(before.std(), rel=0.1)


@pytest.mark.parametrize("standardize", ["channel", "image"])
def test_flat_images_smaller_than_the_filter_stay_finite(standardize):
    images = np.zeros((2, 1, 2, 3), np.uint8)
    preprocessing = Preprocessing(1, 2, 3, standardize=standardize).whitened(images)
    np.testing.assert_array_equal(preprocessing.apply(images), images)


def test_only_training_images_are_fitted_and_no_device_is_used():
    data, config = tiny_arrays(), mv.load_config("custom", {"data.whiten": True}).data
    other = {name: 255 - x if name == "x_test" else x for name, x in data.items()}
    with jax.transfer_guard("disallow_explicit"):
        first, second = (load_dataset(config, arrays).preprocessing for arrays in (data, other))
    assert first.whitening
    assert first == second


def test_the_filter_is_saved_with_the_model_and_passed_on_in_fine_tuning(tmp_path):
    settings = {"model.maps": 4, "train.steps": 30, "train.convolution": "reference"}
    data, config = tiny_arrays(), mv.load_config("digits", settings | {"data.whiten": True})
    trained = mv.train(config, tmp_path / "run", data)
    model = mv.load(tmp_path / "run" / "model.safetensors")
    assert model.preprocessing == trained.preprocessing
    plain = dataclasses.replace(model.preprocessing, whitening=())
    unwhitened = dataclasses.replace(model, preprocessing=plain).embed(data["x_test"])
    assert not np.allclose(model.embed(data["x_test"]), unwhitened, atol=0.01)

    tuning = mv.load_config("custom", {"finetune.model": str(tmp_path / "run")})
    setup = set_up(tuning, tiny_arrays(seed=3))
    assert setup.config.data.whiten
    assert setup.dataset.preprocessing == model.preprocessing


def test_the_report_shows_augmented_images_unwhitened():
    images = smooth_images(4, 8, 8, 3)
    preprocessing = plain_for(images).whitened(images)
    sheet = augmented_sheet({"image": images}, images, lambda _, batch: batch, preprocessing)
    np.testing.assert_array_equal(sheet[:, 1], images)
