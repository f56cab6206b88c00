import dataclasses
import json
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest

import multiverse_jax as mv
from multiverse_jax.evaluation.strangers import KnownRule
from tests.inference.random_models import IMAGES, TIED, random_model

PROGRAM = """
#include <stdio.h>
#include "m.h"
int main(void) {
  float embedding[96];
  while (fread(embedding, sizeof embedding, 1, stdin)) printf("%d", m_is_known(embedding));
  return !m_tflite[4] || !m_class_names[0];
}
"""


@pytest.fixture(scope="module")
def model():
    model = mv.enroll(random_model(TIED), IMAGES[:3], ["a", "b", "c"])
    return with_median_radius(model, model.known_rule)


def with_median_radius(model, rule):
    radius = np.sort(rule.distances(model.embed(IMAGES)))[3:5].mean()
    return dataclasses.replace(model, known_rule=dataclasses.replace(rule, radius=float(radius)))


def test_the_metadata_alone_gives_the_models_verdict(model, tmp_path):
    mv.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    rule = json.loads(session.get_modelmeta().custom_metadata_map["known"])
    _, embeddings = session.run(None, {"images": IMAGES})
    assert rule["unit_length"]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    gaps = np.linalg.norm(embeddings[:, None] - rule["scale"] * np.array(rule["centres"]), axis=2)
    np.testing.assert_array_equal(gaps.min(axis=1) < rule["radius"], model.is_known(IMAGES))
    assert model.is_known(IMAGES).sum() == 4


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "unit_length"), [("cc", True), ("c++", False)])
def test_a_header_has_the_rule_as_a_function(model, tmp_path, compiler, unit_length):
    pytest.importorskip("ai_edge_litert")
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler} on PATH")
    embeddings = model.embed(IMAGES)
    if not unit_length:
        model = with_median_radius(model, KnownRule.fit(embeddings, np.arange(7) % 2, unit_length))
    mv.export(model, tmp_path / "m.h")
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([compiler, *flags, "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "main"], input=embeddings.tobytes())
    assert [digit == "1" for digit in printed.decode()] == model.is_known(IMAGES).tolist()
