import pytest

import multiverse_jax as mv
from multiverse_jax.reporting.summary import advice


def advised(train, validation, images=400, channels=3, **settings):
    result = {
        "train_error": train,
        "train_examples": 2000,
        "validation_error": validation,
        "validation_examples": images,
        "image_shape": [64, 64, channels],
    }
    return advice(mv.load_config("custom", settings), result)


def test_a_net_that_is_short_of_photos_is_sent_to_a_pretrained_one():
    assert "0.0% on training images and 38.0% on validation" in advised(0.0, 0.38)
    assert "--config=photos" in advised(0.0, 0.38)


@pytest.mark.parametrize("other", [{"channels": 1}, {"finetune.digest": "a"}])
def test_grey_drawings_and_pretrained_nets_are_not(other):
    assert advised(0.0, 0.38, **other).endswith("should help most.")


def test_a_net_that_has_not_learnt_is_told_to_train_longer():
    assert "Raise train.epochs" in advised(0.3, 0.33)


@pytest.mark.parametrize("errors", [(0.0, 0.38), (0.3, 0.33)])
def test_a_frozen_trunk_is_not_told_to_augment_or_to_grow(errors):
    text = advised(*errors, **{"finetune.freeze": True})
    assert "let the trunk learn too" in text
    assert "augmentation" not in text
    assert "size" not in text


def test_without_evidence_there_is_no_advice():
    assert advised(0.01, 0.03) == advised(0.0, 0.2, images=5) == advised(0.0, None) == ""
