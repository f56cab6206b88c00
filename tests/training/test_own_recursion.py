"""Trunks of the user's that sow losses, give every step's features and run at other depths."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from tensorboardX.proto.summary_pb2 import Summary

import multiverse_jax as mv
from multiverse_jax.data.preprocessing import Preprocessing
from tests import equations
from tests.own_trunks import LinenSteps, NNXSteps
from tests.tiny import interrupt, tiny_arrays

IMAGES = tiny_arrays()["x_test"]


def own(trunk):
    return {"model.name": trunk, "model.embedding": 0, "multiverse.at": "head"}


class Tanh(nn.Module):
    @nn.compact
    def __call__(self, z):
        self.sow("losses", "size", 0.1 * jnp.square(z).mean())
        return jnp.tanh(nn.Dense(4, use_bias=False, name="dense")(z))


class LinenTanhs(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        self.sow("losses", "size", 0.5)
        return mv.RecursiveStack(3, block=Tanh, name="stack").each_step(images[:, 0, 0])


class NNXTanh(nnx.Module):
    def __init__(self, features, *, rngs):
        self.dense = nnx.Linear(features, features, use_bias=False, rngs=rngs)

    def __call__(self, z):
        self.sow("losses", "size", 0.1 * jnp.square(z).mean())
        return jnp.tanh(self.dense(z))


class NNXTanhs(nnx.Module):
    def __init__(self, image_shape, *, rngs):
        self.stack = mv.nnx.RecursiveStack(4, 3, block=NNXTanh, rngs=rngs)

    def __call__(self, images, train):
        self.sow("losses", "size", 0.5)
        return self.stack.each_step(images[:, 0, 0])


@pytest.mark.parametrize(("trunk", "copies"), [(LinenTanhs, 2), (NNXTanhs, 1)])
def test_the_step_descends_the_mean_loss_of_the_steps_plus_what_is_sown(float64, trunk, copies):
    config = mv.make_config(own(trunk) | {"multiverse.copies": copies, "multiverse.penalty": 0.0})
    model, optimizer = mv.build_model(config, 3).clone(dtype="float64"), optax.sgd(1.0)
    random = np.random.default_rng(0)
    images, labels = random.normal(size=(5, 1, 1, 4)), np.arange(5) % 3
    state = mv.create_state(config, model, (1, 1, 4), 1, optimizer=optimizer)
    params, direction = (
        jax.tree.map(lambda leaf: random.normal(size=leaf.shape), state.params) for _ in range(2)
    )

    def by_numpy(distance):
        moved = jax.tree.map(lambda w, d: w + distance * d, params, direction)
        biases, heads, kernel = jax.tree.leaves(moved)
        z, losses = images[:, 0, 0], {"loss/size": 0.5}
        for step in (1, 2, 3):
            losses["loss/size"] += 0.1 * np.mean(z**2)
            z = np.tanh(z @ kernel)
            p = [equations.softmax(z @ w + b) for w, b in zip(heads, biases, strict=True)]
            losses[f"loss/step_{step}"] = -np.log(p)[:, np.arange(5), labels].mean()
        return losses, losses["loss/size"] + np.mean(list(losses.values())[1:])

    step = mv.make_train_step(config, model, 1, optimizer=optimizer, augment=lambda _, batch: batch)
    after, metrics = jax.jit(step)(state.replace(params=params), {"image": images, "label": labels})

    expected, _ = by_numpy(0)
    assert {n: v for n, v in metrics.items() if "/" in n} == pytest.approx(expected, abs=1e-10)
    assert metrics["loss"] == metrics["loss/step_3"]
    slopes = jax.tree.map(lambda a, b, d: np.sum((a - b) * d), params, after.params, direction)
    slope = (by_numpy(1e-6)[1] - by_numpy(-1e-6)[1]) / 2e-6
    assert sum(jax.tree.leaves(slopes)) == pytest.approx(slope, rel=1e-6)


@pytest.fixture(scope="module", params=[LinenSteps, NNXSteps])
def trained(request, tiny_run, tmp_path_factory):
    run = tiny_run.at(tmp_path_factory.mktemp("steps") / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("multiverse_jax.training.finishing.write_run_report", lambda path: None)
        return request.param, run, run.train(own(request.param))


def test_the_losses_are_logged_by_name_and_the_run_resumes_exactly(trained, new_run):
    trunk, unbroken, model = trained
    interrupt(new_run, 11, own(trunk))
    new_run.train(own(trunk))
    new_run.assert_same_as(unbroken)
    first, *_, last = (record for record in new_run.folder.read_metrics() if "loss" in record)
    assert last["loss/step_1"] < first["loss/step_1"] / 2
    (events,) = (file.read_bytes() for file in new_run.folder.tensorboard.iterdir())
    for name in ("loss/change", "loss/step_1", "loss/step_2"):
        assert Summary.Value(tag=name, simple_value=last[name]).SerializeToString() in events
    assert model.variables.keys() == {"params", "batch_stats"}


def test_a_tied_trunk_runs_at_other_depths(trained, tmp_path):
    trunk, _, model = trained
    errors = {row["layers"]: row["error"] for row in mv.depth(model, layers=[1, 2])}
    assert errors[2] == model.result["test_error"]
    assert errors[1] < 0.3

    deeper = model.with_layers(3)
    assert deeper.params is model.params
    repeated = jax.tree.map(lambda rows: rows[np.array([0, 1, 1])], model.variables["batch_stats"])
    chex.assert_trees_all_equal(deeper.variables["batch_stats"], repeated)
    assert not np.allclose(deeper.embed(IMAGES), model.embed(IMAGES))
    mv.export(deeper, file := tmp_path / "deeper.safetensors")
    np.testing.assert_array_equal(mv.load(file, trunk=trunk).embed(IMAGES), deeper.embed(IMAGES))


class Scanning(nnx.Module):
    def __init__(self, image_shape, *, rngs):
        keys = jax.random.split(rngs.params(), 3)
        self.stacked = nnx.vmap(lambda key: nnx.Linear(4, 4, rngs=nnx.Rngs(key)))(keys)

    def __call__(self, images, train):
        axes = nnx.Carry, nnx.StateAxes({nnx.Param: 0})
        scan = nnx.scan(lambda z, dense: dense(z), in_axes=axes, out_axes=nnx.Carry)
        features = scan(images[:, 0, 0], self.stacked)
        self.sow(nnx.Intermediate, "seen", features)
        self.sow("losses", "size", features.sum())
        return features


def test_an_nnx_trunk_may_have_its_own_scan_and_nothing_sown_is_kept():
    config = mv.make_config({"model.name": Scanning})
    model = mv.build_model(config, 2)
    state = jax.eval_shape(lambda: mv.create_state(config, model, (1, 1, 4), 1))
    batch = {"image": jnp.zeros((2, 1, 1, 4)), "label": jnp.arange(2)}
    after, metrics = jax.eval_shape(mv.make_train_step(config, model, 1), state, batch)
    assert "loss/size" in metrics
    assert not after.batch_stats


class Widths(LinenTanhs):
    layers: tuple[int, ...] = (4, 4)


class Concatenating(nn.Module):
    layers: int = 2

    @nn.compact
    def __call__(self, images, train):
        return jnp.concatenate(mv.RecursiveStack(self.layers).each_step(images), -1).mean((1, 2))


@pytest.mark.parametrize(
    ("settings", "layers", "message"),
    [
        ({"model.name": LinenSteps, "model.tied": False}, 3, "blocks_2.*never trained"),
        ({"model.name": NNXSteps, "model.tied": False}, 1, "no use for its .*blocks/1"),
        ({"model.name": Concatenating}, 3, r"head/kernel of the shape \(1, 12, 2\).* \(1, 8, 2\)"),
        ({"model.name": LinenTanhs}, 2, "LinenTanhs has no such field"),
        ({"model.name": Widths}, 2, "Widths has no such field"),
        ({"model.name": LinenSteps}, 0, "layers must be a whole number from 1"),
    ],
)
def test_another_depth_is_refused_with_the_reason(settings, layers, message):
    config = mv.make_config(settings)
    classifier = mv.build_model(config, 2)
    state = jax.eval_shape(lambda: mv.create_state(config, classifier, (8, 8, 4), 1))
    model = mv.Model(config, state.variables, ("a", "b"), Preprocessing(8, 8, 4))
    with pytest.raises(mv.UserError, match=message):
        mv.depth(model, layers=[layers])


def giving(result):
    class Trunk(nn.Module):
        def __call__(self, images, train):
            features = images.mean(axis=(1, 2))
            return result(self.sow if train else lambda *_: True, features)

    return Trunk


def sowing_each_image(collection):
    class Trunk(nnx.Module):
        def __init__(self, image_shape, *, rngs):
            pass

        def __call__(self, images, train):
            self.sow(collection, "each", images.mean(axis=(1, 2, 3)))
            return images.mean(axis=(1, 2))

    return Trunk


@pytest.mark.parametrize(
    ("trunk", "message"),
    [
        (giving(lambda sow, x: sow("losses", "a", x) and x), r"'a' must be .* scalar.*\(2, 3\)"),
        (giving(lambda sow, x: sow("losses", "a", x.argmax()) and x), "int32, which has no grad"),
        (giving(lambda sow, x: sow("losses", "a", None) and x), "is a NoneType"),
        (giving(lambda sow, x: sow("loss", "a", x.sum()) and x), 'in "loss".*sow it in "losses"'),
        (giving(lambda sow, x: sow("losses", "step_2", x.sum()) and [x, x]), "Rename the loss"),
        (giving(lambda sow, x: [x[:, :2], x]), r"equally wide, not \[2, 3\]"),
        (giving(lambda sow, x: [x[:, None], x]), r"must give features \(N, D\), or a list"),
        (giving(lambda sow, x: (x, x.sum())), "but gives tuple"),
        (sowing_each_image("losses"), r"'each' must be .* scalar"),
        (sowing_each_image("loss"), 'each of Trunk appears only in training.*in "losses"'),
    ],
)
def test_a_loss_that_cannot_work_is_refused_before_training(new_run, trunk, message):
    with pytest.raises(mv.UserError, match=message):
        new_run.train(own(trunk))
    assert not new_run.folder.path.exists()
