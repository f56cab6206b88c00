import numpy as np
import pytest
import scipy.special

from multiverse_jax.data.dataset import Split
from multiverse_jax.inference.calibration import best_temperature, calibrated
from tests.inference.random_models import random_model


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
