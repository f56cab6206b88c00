import numpy as np
import pytest
from sklearn.decomposition import PCA

import multiverse_jax as mv
from tests.inference.random_models import TIED, random_model

IMAGES = np.random.default_rng(1).integers(0, 256, (40, 16, 18, 3), np.uint8)
SAMPLE, OTHERS = IMAGES[:32], IMAGES[32:]


def products(embeddings):
    """What is left of embeddings once the choice of axes is forgotten."""
    embeddings = embeddings.astype(np.float64)
    return embeddings @ embeddings.T


@pytest.mark.parametrize("embedding", [0, 6])
def test_the_directions_are_the_leading_ones(embedding):
    model = random_model(TIED | {"model.embedding": embedding})
    sample, others = (model.embed(x).astype(np.float64) for x in (SAMPLE, OTHERS))
    leading = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -3:]
    principal = PCA(3, svd_solver="full").fit(sample)
    for centred, expected in {False: others @ leading, True: principal.transform(others)}.items():
        found = mv.cut(model, SAMPLE, 3, centred).embed(OTHERS)
        assert found.shape == (8, 3)
        np.testing.assert_allclose(products(found), products(expected), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("centred", [False, True])
def test_a_cut_that_keeps_every_dimension_predicts_the_same(centred):
    model = random_model(TIED | {"model.embedding": 6})
    found = mv.cut(model, SAMPLE, 6, centred).predict(OTHERS)
    np.testing.assert_allclose(found, model.predict(OTHERS), atol=1e-4)


def test_a_cosine_head_keeps_its_order_of_classes_however_few_the_images():
    model = random_model({"model.embedding": 6, "head.cosine_scale": 4})
    found = mv.cut(model, SAMPLE[:7], 6).predict(IMAGES)
    np.testing.assert_array_equal(found.argsort(), model.predict(IMAGES).argsort())


@pytest.mark.parametrize("centred", [False, True])
def test_what_is_cut_away_leaves_the_mean_logits_alone(centred):
    def mean_logits(model):
        logits = np.log(model.predict(SAMPLE)).mean(axis=0)
        return logits - logits.mean()

    model = random_model({"model.embedding": 6})
    found = mean_logits(mv.cut(model, SAMPLE, 1, centred))
    np.testing.assert_allclose(found, mean_logits(model), atol=1e-4)


def test_a_cut_model_is_an_ordinary_one(tmp_path):
    model = mv.cut(random_model(TIED), SAMPLE, 3)
    assert model.threshold is None
    assert mv.export(model, tmp_path / "cut.onnx").figures["difference"] < 1e-4
    mv.export(model, tmp_path / "cut.safetensors")
    assert mv.load(tmp_path / "cut.safetensors").embed(OTHERS).shape == (8, 3)


@pytest.mark.parametrize(
    ("count", "dimensions", "message"),
    [(32, 7, "1 to 6"), (32, 2.5, "1 to 6"), (3, 3, "more images"), (5001, 3, "read 5,000 im")],
)
def test_an_impossible_cut_is_refused(count, dimensions, message):
    with pytest.raises(mv.UserError, match=message):
        mv.cut(random_model({"model.embedding": 6}), ["unread.png"] * count, dimensions)
