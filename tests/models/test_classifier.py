import flax.linen as nn
import jax
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.classifier import count_params, kernels_in_order

# Layer: (side of its input, filter size, channels, filters). Conv23 has 192 filters: see the docs.
TABLE_II = {
    "conv11": (32, 5, 3, 192),
    "conv12": (32, 1, 192, 160),
    "conv13": (32, 1, 160, 96),
    "conv21": (15, 5, 96, 192),
    "conv22": (15, 1, 192, 192),
    "conv23": (15, 1, 192, 192),
    "conv31": (7, 3, 192, 192),
    "conv32": (7, 1, 192, 192),
    "conv33": (7, 1, 192, 100),
}
TABLE_III = {
    "conv11": (100, 3, 1, 32),
    "conv12": (100, 3, 32, 64),
    "conv21": (50, 3, 64, 64),
    "conv22": (50, 3, 64, 128),
    "conv31": (25, 3, 128, 96),
    "conv32": (25, 3, 96, 192),
    "conv41": (12, 3, 192, 128),
    "conv42": (12, 3, 128, 256),
    "conv51": (6, 3, 256, 160),
    "conv52": (6, 3, 160, 320),
}


def shapes_of(model, image_shape):
    return jax.eval_shape(model.init, jax.random.key(0), np.ones((2, *image_shape), np.float32))


@pytest.mark.parametrize(
    ("name", "table", "image_shape", "width", "dropout"),
    [
        ("cifar100_multiverse:paper", TABLE_II, (32, 32, 3), 100, 0.5),
        ("casia_multiverse:paper", TABLE_III, (100, 100, 1), 320, 0.3),
    ],
)
def test_every_layer_has_the_shape_in_its_table(name, table, image_shape, width, dropout):
    model, sides = mv.build_model(mv.load_config(name), 90), {}

    def note_input(call, args, kwargs, context):
        if isinstance(context.module, mv.MultiverseConv) and context.method_name == "__call__":
            sides[context.module.name] = args[0].shape[1]
        return call(*args, **kwargs)

    with nn.intercept_methods(note_input):
        params = shapes_of(model, image_shape)["params"]

    found = {n: (side, *params["trunk"][n]["kernel"].shape[2:]) for n, side in sides.items()}
    assert list(found.items()) == list(table.items())
    assert params["embedding"]["kernel"].shape == (1, width, width)
    assert params["head"]["kernel"].shape == (5, width, 90)
    assert model.trunk.dropout == dropout


@pytest.mark.parametrize("trunk", TRUNKS)
def test_any_trunk_takes_copies_in_every_layer_at_its_smallest_image(trunk):
    layers = (*TRUNKS[trunk].layer_names, "embedding", "head")
    settings = {"model.name": trunk, "model.embedding": 7, "multiverse.at": layers}
    plain, copied = (
        mv.build_model(mv.make_config(settings | {"multiverse.copies": k}), 4) for k in (1, 3)
    )
    shape = (plain.trunk.smallest_image, plain.trunk.smallest_image, 3)
    plain_params, params = (shapes_of(model, shape)["params"] for model in (plain, copied))

    assert {len(kernel) for kernel in kernels_in_order(copied, params)} == {3}
    sizes = [leaf.size for leaf in jax.tree.leaves(plain_params)]
    assert min(sizes) > 0
    assert count_params(params, copied.copies) == sum(sizes)


def test_the_embedding_is_linear():
    config = mv.load_config("digits", {"model.maps": 4, "model.embedding": 16})
    model, images = mv.build_model(config, 3), np.random.default_rng(0).normal(size=(4, 8, 8, 1))
    params = mv.create_state(config, model, (8, 8, 1), 1).params
    features = jax.jit(model.trunk.apply)({"params": params["trunk"]}, images)
    embeddings = jax.jit(lambda: model.apply({"params": params}, images, method="embed"))()
    np.testing.assert_allclose(embeddings, features @ params["embedding"]["kernel"][0], atol=1e-5)
    assert embeddings.min() < 0


@pytest.mark.parametrize(
    "settings", [{"model.layers": 1}, {"model.name": "compact", "model.steps": (1, 2)}]
)
def test_no_loop_is_left_around_a_convolution(settings, monkeypatch):
    """Inside one, XLA's gradient is far slower on a CPU."""
    # This loop holds no convolution, and never runs.
    monkeypatch.setattr("multiverse_jax.layers.pooling.stored", lambda x: x)
    model = mv.build_model(mv.make_config(settings | {"train.convolution": "reference"}), 3)
    gradient = jax.jit(jax.grad(lambda variables, x: model.apply(variables, x).sum()))
    text = gradient.lower(shapes_of(model, (8, 8, 3)), np.ones((2, 8, 8, 3), np.float32)).as_text()
    assert "stablehlo.convolution" in text
    assert "stablehlo.while" not in text
