import numpy as np
import pytest
import scipy.special

from multiverse_jax.data.dataset import Split
from multiverse_jax.inference.calibration import best_calibration, calibrated
from tests.inference.random_models import random_model


def best_temperature(logits, labels):
    return best_calibration(logits, labels, np.zeros(logits.shape[1]))[0]


@pytest.mark.parametrize("share", [0.0, 0.6, 1.0])
def test_it_finds_how_far_the_classes_shares_must_be_restored(share):
    random, offsets = np.random.default_rng(0), np.log([1, 0.3, 0.1])
    logits = 2 * random.normal(size=(5000, 3))
    labels = (logits + share * offsets + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert best_calibration(2 * logits, labels, offsets) == pytest.approx((2, share), abs=0.11)


@pytest.mark.parametrize("balanced", ["partly", True])
def test_only_after_partial_balancing_does_the_head_get_the_shares_back(balanced):
    model, random = random_model({"train.balanced": balanced}), np.random.default_rng(0)
    images = random.integers(0, 256, (20, *model.preprocessing.image_shape), np.uint8)
    counts = np.r_[100, np.ones(len(model.class_names) - 1, int)]
    train_labels = np.repeat(np.arange(len(counts)), counts)
    changed, temperature = calibrated(model, Split(images, np.zeros(20, int)), train_labels)
    logits = np.log(model.predict(images)) / temperature
    logits += np.log(counts) / 2 * (balanced == "partly")
    np.testing.assert_allclose(changed.predict(images), scipy.special.softmax(logits, 1), atol=1e-4)


@pytest.mark.parametrize("temperature", [0.3, 2.5])
def test_it_finds_the_temperature_that_the_labels_were_drawn_at(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert best_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.03)


def test_a_few_images_that_are_all_right_do_not_make_it_certain():
    temperature = best_temperature(np.tile([1.0, 0.0], (8, 1)), np.zeros(8, int))
    assert scipy.special.expit(1 / temperature) == pytest.approx(9 / 10, abs=1e-3)


@pytest.mark.parametrize("head", [{"multiverse.copies": 2}, {"head.cosine_scale": 8}])
def test_the_temperature_is_folded_into_the_head(head):
    model, random = random_model(head), np.random.default_rng(0)
    images = random.integers(0, 256, (8, *model.preprocessing.image_shape), np.uint8)
    cooled, temperature = calibrated(model, Split(images, np.arange(8) % 2))
    expected = scipy.special.softmax(np.log(model.predict(images)) / temperature, axis=1)
    assert abs(np.log(temperature)) > 0.1
    np.testing.assert_allclose(cooled.predict(images), expected, atol=1e-4)
