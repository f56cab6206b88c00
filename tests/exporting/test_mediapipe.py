"""Files for phones, in MediaPipe itself. It has its own environment, since it brings OpenCV."""

import dataclasses
import json
import os
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.exporting.checking import sample_photos
from tests.exporting.runtimes import in_litert
from tests.inference.random_models import TIED, random_model

pytest.importorskip("ai_edge_litert")

PYTHON = os.environ.get("MEDIAPIPE_PYTHON")
CLASSIFY = """
import json, sys
import mediapipe, numpy
from mediapipe.tasks.python.vision import ImageClassifier
for file in sys.argv[1:]:
    with ImageClassifier.create_from_model_path(file) as classifier:
        images = (mediapipe.Image(mediapipe.ImageFormat.SRGB, x) for x in numpy.load("images.npy"))
        heads = [classifier.classify(image).classifications for image in images]
    print(json.dumps([{x.category_name: x.score for x in head.categories} for (head,) in heads]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON, reason="needs MEDIAPIPE_PYTHON, a Python that has mediapipe")
def test_the_image_classifier_gives_the_models_classes_by_name(tmp_path):
    colour, grey = mv.load("cifar10_micro"), mv.load("omniglot_embedding")
    colour = dataclasses.replace(colour, class_names=tuple(f"ç {x}" for x in colour.class_names))
    images = sample_photos(colour.preprocessing)[::10]
    np.save(tmp_path / "images.npy", images)
    grey = mv.enroll(grey, images[:3], ["a", "b", "c"])
    cases = [(colour, False), (colour, True), (grey, False)]
    for number, (model, int8) in enumerate(cases):
        mv.export(model, tmp_path / f"{number}.tflite", int8=int8, mediapipe=True)
    command = [PYTHON, "-I", "-c", CLASSIFY, "0.tflite", "1.tflite", "2.tflite"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    for (model, int8), line in zip(cases, printed, strict=True):
        found = [[scores.get(x, 0) for x in model.class_names] for scores in json.loads(line)]
        tolerance = 0.1 if int8 else 0.02 if model is grey else 1e-4
        np.testing.assert_allclose(found, model.predict(images), atol=tolerance)


@pytest.mark.parametrize("name", ["svhn_compact", "omniglot_embedding"])
def test_it_is_the_plain_file_with_rgb_in_and_the_probabilities_out(tmp_path, name):
    model = mv.load(name)
    model = dataclasses.replace(model, class_names=("two\r\nlines", *model.class_names[1:]))
    for stem in ("plain", "phone"):
        mv.export(model, tmp_path / f"{stem}.tflite", int8=True, mediapipe=stem == "phone")
    colours = np.uint8([(200, 30, 90), (10, 250, 40), (0, 0, 255), (255, 255, 255)])
    images = colours[np.random.default_rng(0).integers(4, size=(3, 32, 32))]
    mode = "RGB" if model.preprocessing.channels == 3 else "L"
    own = np.stack([np.atleast_3d(Image.fromarray(image).convert(mode)) for image in images])
    (found,) = in_litert((tmp_path / "phone.tflite").read_bytes(), images)
    np.testing.assert_array_equal(
        found, in_litert((tmp_path / "plain.tflite").read_bytes(), own)[0]
    )
    labels = zipfile.ZipFile(tmp_path / "phone.tflite").read("labels.txt").decode().splitlines()
    assert labels == ["two lines", *model.class_names[1:]]


def test_only_a_tflite_file_is_for_mediapipe(tmp_path):
    with pytest.raises(mv.UserError, match=r"\.tflite"):
        mv.export(random_model(TIED), tmp_path / "m.onnx", mediapipe=True)
