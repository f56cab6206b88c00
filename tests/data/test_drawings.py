import jax
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.data import augmentation
from multiverse_jax.data.loading import load_dataset
from tests.tiny import tiny_arrays


def test_each_turned_image_gets_the_class_that_is_named_for_its_turn():
    config = mv.load_config("custom", {"data.orientations": 8, "augment.warp": 0})
    dataset = load_dataset(config.data, tiny_arrays())
    images, labels = np.float32(dataset.train.images), dataset.train.labels
    augment = jax.jit(mv.make_augment(config, len(dataset.class_names)))
    batch = jax.device_get(augment(jax.random.key(0), {"image": images, "label": labels}))
    assert set(batch["label"] // 5) == set(range(8))
    for image, label, turned, new in zip(
        images, labels, batch["image"], batch["label"], strict=True
    ):
        name, *words = dataset.class_names[new].split()
        assert name == dataset.class_names[label]
        turns = int(words[-1]) // 90 if "turned" in words else 0
        expected = np.rot90(image[:, ::-1] if "mirrored" in words else image, turns)
        np.testing.assert_array_equal(turned, expected)


def test_what_cannot_be_turned_is_refused():
    with pytest.raises(mv.UserError, match="squares"):
        augmentation.oriented_names(["a", "b"], 4, (8, 9, 1))
    with pytest.raises(mv.UserError, match="named as turned"):
        augmentation.oriented_names(["a", "a turned 90"], 4, (8, 8, 1))
    settings = {"data.orientations": 4, "distill.teacher_config": "photos"}
    with pytest.raises(mv.UserError, match="no teacher"):
        mv.train(mv.load_config("custom", settings), data=tiny_arrays())


def test_a_distortion_is_a_bounded_quadratic_of_the_place():
    y, x = np.meshgrid(*[np.linspace(-1, 1, 21)] * 2, indexing="ij")
    places = np.stack([y, x], axis=-1).astype(np.float32)
    moved = np.asarray(jax.jit(augmentation.distort)(places, jax.random.key(1), 0.1), np.float64)
    inner = np.s_[5:-5, 5:-5]
    terms = np.stack([x * 0 + 0.5, x, y, x * y, x * x - 1 / 3, y * y - 1 / 3], axis=-1)[inner]
    fit, misfit, *_ = np.linalg.lstsq(terms.reshape(-1, 6), (moved - places)[inner].reshape(-1, 2))
    assert misfit.max() < 1e-9
    assert 0.05 < np.abs(fit).max() <= 0.1
