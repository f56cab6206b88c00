import json

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.models.classifier import count_params
from multiverse_jax.studies.sizing import Shape, Sizer

CIFAR = Sizer((32, 32, 3), 10)
shapes = st.builds(Shape, st.integers(1, 4), st.booleans(), st.integers(1, 40))
sizers = st.builds(
    Sizer,
    image_shape=st.tuples(st.integers(5, 20), st.integers(5, 20), st.sampled_from([1, 3])),
    classes=st.integers(2, 30),
    stem_size=st.integers(1, 8),
    pool_size=st.integers(1, 5),
    embedding=st.sampled_from([0, 7]),
    head_bias=st.booleans(),
)


def multiply_adds(jaxpr):
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            kernel, output = equation.invars[1].aval, equation.outvars[0].aval
            total += output.size * kernel.size // kernel.shape[-1]
        for inner in (value.jaxpr for value in equation.params.values() if hasattr(value, "jaxpr")):
            total += equation.params.get("length", 1) * multiply_adds(inner)
    return total


@settings(max_examples=12)
@given(sizers, shapes)
def test_counts_are_those_of_real_models(sizer, shape):
    fields = {f"model.{n}": getattr(sizer, n) for n in ("stem_size", "pool_size", "embedding")}
    fields["head.cosine_scale"] = 0 if sizer.head_bias else 16
    config = mv.make_config(fields | shape.overrides | {"train.convolution": "reference"})
    model, image = (
        mv.build_model(config, sizer.classes),
        np.ones((1, *sizer.image_shape), "float32"),
    )
    variables = jax.eval_shape(model.init, jax.random.key(0), image)
    assert sizer.parameters(shape) == count_params(variables["params"], {})
    traced = jax.make_jaxpr(model.apply)(variables, image)
    assert sizer.multiply_adds(shape) == multiply_adds(traced.jaxpr)


@given(sizers, shapes, st.integers(0, 9))
def test_widest_shape_is_the_last_that_fits(sizer, shape, spare):
    budget = sizer.parameters(shape)
    assert sizer.widest(budget + spare, shape.layers, shape.tied) == shape
    assert sizer.widest(budget - 1, shape.layers, shape.tied) != shape


def test_matched_pairs_are_within_one_percent_and_include_the_papers():
    pairs = CIFAR.matched_pairs(10**6, [2, 3], range(16, 120))
    assert (Shape(3, False, 71), Shape(3, True, 108)) in pairs
    for untied, tied in pairs:
        assert (untied.layers, untied.tied, tied.tied) == (tied.layers, False, True)
        assert CIFAR.parameters(tied) == pytest.approx(CIFAR.parameters(untied), rel=0.01)
    assert CIFAR.matched_pairs(3, [2, 3], range(16, 120)) == pairs[:3]


def test_plan_needs_no_download_and_follows_the_configured_data(capsys):
    assert main(["plan", "--params=195473", "--layers=3", "--json"]) == 0
    found = [
        (row["tied"], row["maps"], row["num_params"]) for row in json.loads(capsys.readouterr().out)
    ]
    assert found == [(True, 108, 195_058), (False, 71, 195_473)]
    assert main(["plan", "--params=2e4", "--config=digits"]) == 0
    assert "8×8×1 images in 10 classes" in capsys.readouterr().out
    assert main(["plan", "--params=100"]) == 2
    assert "has 853 parameters" in capsys.readouterr().err
