import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.reporting.advice import advice

FALLING, FLAT = np.linspace(0.9, 0.3, 20), np.full(20, 0.3)
LABELS = np.repeat(np.arange(5), 40)


def advised(train, validation, batches=FALLING, result=(), arrays=(), **settings):
    figures = {"train_error": train, "train_examples": 2000, "image_shape": [64, 64, 3]}
    figures |= {"validation_error": validation, "validation_examples": 400}
    figures |= {"best_step": 100, "steps": 100} | dict(result)
    records = [{"epoch": n, "error": error} for n, error in enumerate(batches)]
    usual = {"train.epochs": 10, "data.fit": "stretch", "augment.flip": False, "augment.shift": 2}
    return advice(mv.load_config("custom", usual | settings), figures, records, dict(arrays))


def answers(predictions):
    return {"labels": LABELS, "predictions": predictions, "class_names": np.array(list("abcde"))}


SWAPPED = answers(np.where((LABELS < 2) & (np.arange(200) % 2 == 0), 1 - LABELS, LABELS))


def test_a_net_that_is_short_of_photos_is_sent_to_a_pretrained_one():
    assert "0.0% on training images and 38.0% on held-out" in advised(0.0, 0.38)
    assert "--config=photos" in advised(0.0, 0.38)


@pytest.mark.parametrize(
    "other",
    [
        {"result": {"image_shape": [64, 64, 1]}},
        {"finetune.digest": "a"},
        {
            "distill.digest": "a",
            "result": {"teacher_validation_error": 0.7, "teacher_last_step": 9},
        },
    ],
)
def test_not_for_grey_drawings_nor_once_a_pretrained_net_was_tried(other):
    assert advised(0.0, 0.38, **other).endswith("should help most.")


def test_more_epochs_are_advised_only_while_the_net_improves():
    assert "--config.train.epochs=30" in advised(0.3, 0.33)
    assert "--config.train.steps=150" in advised(0.3, 0.33, **{"train.steps": 50})
    for text in advised(0.3, 0.33, FLAT), advised(0.3, 0.33, result={"best_step": 40}):
        assert "more epochs are no remedy" in text
        assert "train.epochs" not in text


def test_weights_that_were_kept_early_do_not_pass_for_a_net_that_cannot_learn():
    text = advised(0.3, 0.4, np.zeros(20), result={"best_step": 10})
    assert "gets down to 0.0% on training images" in text
    assert "More images" in text


def test_cropping_is_blamed_only_if_it_cuts_much_off():
    tall, square = ({"original_sizes": np.array([size])} for size in ((80, 40), (70, 70)))
    assert "cuts off 50%" in advised(0.3, 0.37, arrays=tall, **{"data.fit": "crop"})
    assert "data.fit" not in advised(0.3, 0.37, arrays=square, **{"data.fit": "crop"})
    assert "data.fit" not in advised(0.3, 0.37, arrays=tall)


def test_mirroring_is_blamed_only_if_it_is_on_and_untested():
    on, tested = {"augment.flip": True}, {"choices": (("augment.flip", True, "It is safe."),)}
    assert 'tell "a" and "b" apart' in advised(0.2, 0.2, FLAT, arrays=SWAPPED, **on)
    for settings in {}, on | tested:
        text = advised(0.2, 0.2, FLAT, arrays=SWAPPED, **settings)
        assert '40 of 40 mistakes are between "a" and "b"' in text
        assert "mirror" not in text


def test_a_scarce_class_and_few_things_are_named():
    arrays = answers(np.where(LABELS == 4, np.arange(200) % 4, LABELS))
    for last, named in (12, True), (500, False):
        text = advised(0.0, 0.2, arrays=arrays | {"train_counts": np.array([500] * 4 + [last])})
        assert ('are on "e", which has only' in text) == named
    assert "only about 70 things" in advised(0.0, 0.4, result={"train_groups": 70})


def test_a_larger_input_is_advised_only_if_the_pictures_have_the_detail():
    for side, named in (640, True), (80, False):
        text = advised(0.3, 0.33, FLAT, arrays={"original_sizes": np.array([(side, side)])})
        assert ("data.image_size=128x128" in text) == named


@pytest.mark.parametrize(("error", "told"), [(0.05, "distill.images"), (0.7, "without a teacher")])
def test_the_teacher_s_error_counts(error, told):
    assert told in advised(0.0, 0.3, result={"teacher_validation_error": error})
    assert "teacher" not in advised(0.0, 0.3, result={"teacher_validation_error": 0.3})


def test_test_images_unlike_the_rest_are_noticed():
    text = advised(0.0, 0.02, result={"test_error": 0.4, "test_examples": 300})
    assert "the test images differ" in text


@pytest.mark.parametrize("errors", [(0.0, 0.38), (0.3, 0.33)])
def test_a_frozen_trunk_is_not_told_to_augment_or_to_grow(errors):
    text = advised(*errors, **{"finetune.freeze": True})
    assert "let the trunk learn too" in text
    assert "augmentation" not in text
    assert "larger" not in text


def test_without_evidence_there_is_no_advice():
    assert advised(0.01, 0.03) == advised(0.0, None, result={"validation_examples": 0}) == ""
    assert advised(0.0, 0.2, result={"validation_effective_examples": 5}) == ""
