import dataclasses
import itertools
import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.inference import forward
from multiverse_jax.inference.model import write_model
from multiverse_jax.inference.scoring import compare_paths, score
from tests import equations
from tests.small_problem import make_problem

IMAGES = np.random.default_rng(0).integers(0, 256, (21, 12, 12, 3), np.uint8)
LABELS = np.arange(21) % 3
PATHS = list(itertools.product(range(2), repeat=2))


@pytest.fixture(scope="module")
def model():
    settings = {
        "multiverse.copies": 2,
        "multiverse.at": "stem,head",
        "data.path": "/private/photos",
    }
    problem = make_problem(settings, dtype="float32")
    preprocessing = Preprocessing(12, 12, 3, mean=(0.5,) * 3, std=(0.25,) * 3)
    return mv.Model(problem.config, {"params": problem.params}, ("a", "b", "ç"), preprocessing)


@pytest.fixture(autouse=True)
def batches_of_eight(monkeypatch):
    """21 images then end in a short batch."""
    monkeypatch.setattr(forward, "_batch_size", lambda *_: 8)


def probabilities(params, stem, head):
    images = (IMAGES / 255 - 0.5) / 0.25
    logits, *_ = equations.classifier_gradients(params, images, LABELS, 3, 4, (stem, 0, head))
    return equations.softmax(logits)


def averaged(params):
    if isinstance(params, dict):
        return {name: averaged(value) for name, value in params.items()}
    return params.mean(axis=0, keepdims=True)


def test_the_three_rules_for_copies_match_numpy(model):
    along = {path: probabilities(model.params, *path) for path in PATHS}
    expected = [
        ("weights", probabilities(averaged(model.params), 0, 0)),
        ("probabilities", np.mean(list(along.values()), axis=0)),  # Eq. 4
        (1, along[1, 1]),
        ({"stem": 1, "head": 0}, along[1, 0]),
    ]
    for rule, wanted in expected:
        np.testing.assert_allclose(model.predict(IMAGES, rule), wanted, atol=1e-4)


def test_scores_count_every_example_once(model):
    expected = probabilities(averaged(model.params), 0, 0)
    scores = score(model, Split(IMAGES, LABELS))
    assert scores.error == np.mean(expected.argmax(1) != LABELS)
    assert scores.loss == pytest.approx(-np.log(expected[np.arange(21), LABELS]).mean(), abs=1e-4)


def test_path_agreement_is_that_of_the_least_alike_pair(model):
    classes = [probabilities(model.params, *path).argmax(1) for path in PATHS]
    agreement, errors = compare_paths(model, Split(IMAGES, LABELS))
    assert agreement == min(np.mean(a == b) for a in classes for b in classes) < 1
    assert errors == [np.mean(found != LABELS) for found in classes]


def test_files_arrays_and_no_images(model, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "first.png")
    np.testing.assert_array_equal(model.embed([tmp_path / "first.png"]), model.embed(IMAGES[:1]))
    assert model.predict(IMAGES[:0]).shape == (0, 3)
    with pytest.raises(mv.UserError, match="uint8"):
        model.predict(IMAGES / 255)


@pytest.mark.parametrize("rule", ["mean", 2, -1, {"stack": 0}, {"stem": 0.5}])
def test_a_rule_that_does_not_exist_is_refused(model, rule):
    with pytest.raises(mv.UserError, match="cop"):
        model.predict(IMAGES, rule)


@pytest.fixture
def saved(model, tmp_path):
    write_model(model, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_the_file_alone_gives_the_model_on_either_convolution_path(model, saved):
    loaded = mv.load(saved)
    np.testing.assert_array_equal(loaded.predict(IMAGES), model.predict(IMAGES))
    assert (loaded.class_names, loaded.preprocessing) == (model.class_names, model.preprocessing)
    reference = mv.load(saved, convolution="reference")
    assert reference.classifier.trunk.convolution == "reference"
    np.testing.assert_allclose(reference.predict(IMAGES), model.predict(IMAGES), atol=1e-4)
    assert b"private" not in saved.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-9], "damaged or is not a model file"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "does not match its digest"),
        (lambda content: content.replace(b"0.25", b"0.35"), "does not match its digest"),
        (lambda content: content.replace(b'version\\": 3', b'version\\": 9'), "Upgrade"),
        (lambda _: safetensors.numpy.save({"w": np.ones(2)}), "not a model written by"),
        (lambda _: json.dumps({"a": 1}).encode(), "not a model file"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(saved, change, message):
    saved.write_bytes(change(saved.read_bytes()))
    with pytest.raises(mv.UserError, match=message):
        mv.load(saved)


def test_too_many_paths_to_average_are_refused(model):
    config = mv.load_config("digits", {"multiverse.copies": 17, "multiverse.at": "stem,stack"})
    with pytest.raises(mv.UserError, match="more than 256 paths"):
        dataclasses.replace(model, config=config).predict(IMAGES, "probabilities")
