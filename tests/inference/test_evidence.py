"""The maps of where a net looked, against float64 NumPy."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from multiverse_jax.data.dataset import Split
from multiverse_jax.inference.calibration import calibrated
from multiverse_jax.inference.evidence import NoMapError, evidence_for
from tests.inference.random_models import IMAGES, TIED, random_model


class Pooled(nn.Module):
    """Its last maps are the means of 4×6 pixels, so NumPy can compute them."""

    end: str = "mean"

    @nn.compact
    def __call__(self, images, train):
        z = nn.avg_pool(images, (4, 6), (4, 6))
        mean = z.mean(axis=(1, 2))
        return {
            "mean": lambda: [z.max(axis=(1, 2)), mean],
            "flat": lambda: z.reshape(len(z), -1),
            "relu": lambda: nn.relu(nn.Dense(9, name="top")(mean)),
            "norm": lambda: nn.LayerNorm()(mean),
            "gelu": lambda: nn.gelu(mean),
            "two": lambda: mean + images.mean(axis=(1, 2)),
            "channels first": lambda: z.transpose(0, 3, 1, 2).mean(axis=(2, 3)),
        }[self.end]()


class Strided(nn.Module):
    padding: str = "SAME"

    @nn.compact
    def __call__(self, images, train):
        x = nn.max_pool(images, (2, 2), (2, 2))
        padding = 1 if self.padding == "even" else self.padding
        return nn.Conv(2, (3, 3), 2, padding)(x).mean(axis=(1, 2))


@pytest.mark.parametrize(
    ("padding", "down", "across"),
    [
        ("even", [1, 5, 9, 13], [1, 5, 9, 13, 17]),
        ("SAME", [3, 7, 11, 15], [1, 5, 9, 13, 17]),
        ("VALID", [3, 7, 11], [3, 7, 11, 15]),
    ],
)
def test_each_place_lies_at_the_centre_of_what_it_sees(padding, down, across):
    model = random_model({"model.name": f"{__name__}:Strided", "model.padding": padding})
    found = evidence_for(model, IMAGES)
    np.testing.assert_allclose([*16 * found.down, *18 * found.across], down + across, rtol=1e-6)


def evidence_maps(*arguments):
    return evidence_for(*arguments).maps


def pooled(end, **settings):
    return random_model({"model.name": f"{__name__}:Pooled", "model.end": end} | settings)


def layer(model, name):
    weights = model.params[name]
    return (np.float64(weights[key]).mean(axis=0) for key in ("kernel", "bias"))


def places(model):
    x = (IMAGES / 255 - model.preprocessing.mean) / model.preprocessing.std
    return x.reshape(7, 4, 4, 3, 6, 3).mean(axis=(2, 4))


def logits_of(model):
    return np.asarray(model.classifier.apply(model.variables, model.preprocessing.apply(IMAGES)))


def of_the_best(each_class, logits):
    return each_class[np.arange(7), ..., logits.argmax(axis=1)]


def test_an_embedding_averaged_copies_and_calibration():
    copies = {"multiverse.copies": 2, "multiverse.at": "embedding,head", "model.embedding": 5}
    model, _ = calibrated(pooled("mean", **copies), Split(IMAGES, np.arange(7) % 3))
    (inner, inner_bias), (outer, outer_bias) = layer(model, "embedding"), layer(model, "head")
    maps, logits = evidence_maps(model, IMAGES), logits_of(model)
    expected = of_the_best(places(model) @ inner @ outer, logits)
    np.testing.assert_allclose(maps, expected, atol=1e-4 * abs(expected).max())
    bias = (inner_bias @ outer + outer_bias)[logits.argmax(axis=1)]
    np.testing.assert_allclose(maps.mean(axis=(1, 2)) + bias, logits.max(axis=1), atol=1e-5)


def test_a_flattening_trunk_has_weights_for_each_place():
    model = pooled("flat")
    kernel, _ = layer(model, "head")
    terms = np.einsum("nyxm,yxmc->nyxc", places(model), kernel.reshape(4, 3, 3, 3))
    expected = 12 * of_the_best(terms, logits_of(model))
    np.testing.assert_allclose(evidence_maps(model, IMAGES), expected, atol=1e-5)


def test_a_cosine_head():
    model = pooled("mean", **{"head.cosine_scale": 8.0})
    (kernel,), z = np.float64(model.params["head"]["kernel"]), places(model)
    lengths = np.linalg.norm(z.mean(axis=(1, 2)), axis=1)[:, None, None, None]
    each = 8 * z @ (kernel / np.linalg.norm(kernel, axis=0)) / lengths
    maps, logits = evidence_maps(model, IMAGES), logits_of(model)
    np.testing.assert_allclose(maps, of_the_best(each, logits), atol=1e-3)
    np.testing.assert_allclose(maps.mean(axis=(1, 2)), logits.max(axis=1), atol=1e-4)


def test_a_relu_after_the_average_passes_on_its_active_units():
    model = pooled("relu")
    top, z = jax.tree.map(np.float64, model.params["trunk"]["top"]), places(model)
    active = z.mean(axis=(1, 2)) @ top["kernel"] + top["bias"] > 0
    each = (z @ top["kernel"] * active[:, None, None]) @ next(layer(model, "head"))
    expected = of_the_best(each, logits_of(model))
    np.testing.assert_allclose(evidence_maps(model, IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "copies"),
    [
        (TIED, 1),
        ({"model.name": "micro", "model.maps": 4, "model.early_maps": 4}, "weights"),
        ({"model.name": "small", "model.maps": 2, "model.embedding": 0}, "weights"),
    ],
)
def test_the_mean_and_the_bias_make_the_logit_of_a_built_in_net(settings, copies):
    model = random_model(settings)
    kernel, bias = (np.float64(model.params["head"][key][-1]) for key in ("kernel", "bias"))
    logits = model.embed(IMAGES, copies) @ kernel + bias
    maps = evidence_maps(model, IMAGES, copies)
    assert maps.shape[1] == maps.shape[2] > 1
    found = maps.mean(axis=(1, 2)) + bias[logits.argmax(axis=1)]
    np.testing.assert_allclose(found, logits.max(axis=1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("end", ["norm", "gelu", "two", "channels first"])
def test_a_trunk_without_an_exact_map_gets_none(end):
    with pytest.raises(NoMapError, match="no exact map"):
        evidence_maps(pooled(end), IMAGES)


def test_nor_does_a_mean_of_probabilities():
    with pytest.raises(NoMapError, match="probabilities"):
        evidence_maps(random_model(TIED), IMAGES, "probabilities")
