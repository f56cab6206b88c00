import json
import shutil
import sys

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.config import flatten
from multiverse_jax.devices import batch_mesh
from multiverse_jax.inference.model import write_model
from multiverse_jax.runs import RunFolder
from multiverse_jax.training.setup import set_up
from multiverse_jax.training.step import on_mesh
from tests.own_trunks import LinenNet, LinenSteps, NNXNet, WithOurLayers
from tests.tiny import interrupt, tiny_arrays

IMAGES = tiny_arrays()["x_test"]
FLOATS = np.random.default_rng(0).normal(size=(8, 8, 8, 3)).astype(np.float32)


def own(trunk):
    return {"model.name": trunk, "model.embedding": 6, "multiverse.at": "embedding,head"}


@pytest.fixture(scope="module", params=[LinenNet, NNXNet])
def trained(request, tiny_run, tmp_path_factory):
    run = tiny_run.at(tmp_path_factory.mktemp("own") / "run")
    return request.param, run, run.train(own(request.param))


def test_it_learns_and_resumes_exactly(trained, new_run):
    trunk, unbroken, model = trained
    interrupt(new_run, 11, own(trunk))
    new_run.train(own(f"tests.own_trunks:{trunk.__name__}"))
    new_run.assert_same_as(unbroken)
    assert model.result["train_error"] < 0.2
    assert "complexity_factor" not in model.result
    assert all(np.ptp(stat) > 0 for stat in jax.tree.leaves(model.variables["batch_stats"]))
    spare = sum(a.size for n in ("embedding", "head") for a in model.params[n].values()) // 2
    assert model.num_params == sum(a.size for a in jax.tree.leaves(model.params)) - spare


def test_it_opens_with_its_class_and_never_by_itself(trained, monkeypatch, capsys):
    trunk, run, model = trained
    folder, name = str(run.folder.path), f"tests.own_trunks:{trunk.__name__}"
    np.testing.assert_array_equal(mv.load(folder, trunk=trunk).embed(IMAGES), model.embed(IMAGES))
    assert main(["evaluate", folder, f"--trunk={name}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["error"] == model.result["test_error"]

    monkeypatch.delitem(sys.modules, "tests.own_trunks")
    with pytest.raises(mv.UserError, match=f"{name}.*trunk=Class.*--trunk="):
        mv.load(folder)
    assert main(["report", folder]) == 0
    assert "tests.own_trunks" not in sys.modules
    page = run.folder.report_file.read_text()
    assert ("model.dropout" in page, "Mistakes" in page, "First layer" in page) == (1, 1, 0)


def test_its_weights_fit_the_plain_module(trained):
    trunk, _, model = trained
    variables = {name: tree["trunk"] for name, tree in model.variables.items()}
    if trunk is LinenNet:
        expected = LinenNet().apply(variables, FLOATS, False)
    else:
        module = NNXNet((8, 8, 3), rngs=nnx.Rngs(0))
        for kind, name in ((nnx.Param, "params"), (nnx.BatchStat, "batch_stats")):
            state = nnx.state(module, kind)
            nnx.replace_by_pure_dict(state, variables[name])
            nnx.update(module, state)
        module.eval()
        expected = module(FLOATS, False)
    found = model.classifier.apply(model.variables, FLOATS, method="features")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_it_can_be_fine_tuned(trained, new_run):
    trunk, _, base = trained
    settings = {"finetune.model": base, "finetune.freeze": True, "multiverse.copies": 1}
    with pytest.raises(mv.UserError, match=r"model\.name when fine-tuning"):
        new_run.train(settings | {"multiverse.at": "head"})
    tuned = new_run.train(own(trunk) | settings)
    chex.assert_trees_all_equal(tuned.params["trunk"], base.params["trunk"])
    assert tuned.result["train_error"] < 0.2


@pytest.mark.parametrize("trunk", [LinenNet, LinenSteps, NNXNet])
def test_two_devices_take_the_step_of_one_and_dropout_is_drawn_anew(trunk):
    config = mv.make_config({"model.name": trunk, "train.muon_rate": 0.01, "augment.flip": True})
    model = mv.build_model(config, 3)
    start = jax.device_get(mv.create_state(config, model, (8, 8, 3), 9))
    step, batch = mv.make_train_step(config, model, 9), {"image": FLOATS, "label": np.arange(8) % 3}
    split = on_mesh(step, batch_mesh(8, jax.devices()), model.trunk.takes_shares)
    two, of_two = split(start, jax.tree.map(lambda array: array[None], batch))
    one, of_one = jax.jit(step)(start, batch)
    assert len(two.step.devices()) == 2
    chex.assert_trees_all_close(*jax.device_get((two.variables, one.variables)), atol=1e-5)
    assert of_two.keys() == of_one.keys()
    np.testing.assert_allclose([of_two[name][0] for name in of_one], [*of_one.values()], atol=1e-5)

    @jax.jit
    def features(key):
        options = {"method": "features", "rngs": {"dropout": key}, "mutable": "batch_stats"}
        return model.apply(start.variables, FLOATS, True, **options)[0]

    assert not np.allclose(features(jax.random.key(0)), features(jax.random.key(1)))


def test_a_stopped_run_refuses_a_trunk_that_was_edited(new_run):
    def define(activation):
        class Local(nn.Module):
            @nn.compact
            def __call__(self, images, train):
                return activation(nn.Dense(8)(images.reshape(len(images), -1)))

        return own(Local) | {"multiverse.copies": 1, "train.steps": 9}

    interrupt(new_run, 2, define(nn.relu))
    before = new_run.contents()
    with pytest.raises(mv.UserError, match=r"has changed since.*other features"):
        new_run.train(define(nn.tanh))
    assert new_run.contents() == before
    assert new_run.train(define(nn.relu)).result["steps"] == 9


def test_a_field_that_the_trunk_has_gained_counts_unless_it_is_at_its_default(trained):
    trunk, run, _ = trained
    identity = set_up(mv.load_config(run.config_file, own(trunk))).identity
    before = {name: v for name, v in identity.fields.items() if name != "model.dropout"}
    assert not identity.fields_differing_from(before)
    changed = set_up(mv.load_config(run.config_file, own(trunk) | {"model.dropout": 0.7})).identity
    (difference,) = changed.fields_differing_from(before)
    assert difference.endswith("now 0.7")


def test_a_class_that_cannot_be_imported_trains_and_a_changed_one_is_noticed(tmp_path):
    def define(activation, width=4):
        class Local(nn.Module):
            @nn.compact
            def __call__(self, images, train):
                return activation(nn.Dense(width)(images.reshape(len(images), -1)))

        return Local

    def train(trunk):
        config = mv.load_config("digits", {"train.steps": 3, "train.batch_size": 8})
        config.model.name = trunk
        return mv.train(config, tmp_path, tiny_arrays())

    before = train(define(nn.relu)).predict(IMAGES)
    np.testing.assert_array_equal(train(define(nn.relu)).predict(IMAGES), before)
    with pytest.raises(mv.UserError, match="other features from the same weights"):
        train(define(nn.tanh))
    with pytest.raises(mv.UserError, match=r"differ in params/"):
        mv.load(tmp_path, trunk=define(nn.relu, 5))


def test_odd_names_scalars_and_our_layers_survive_the_model_file(tiny_run, tmp_path):
    config = mv.make_config({"model.name": WithOurLayers})
    variables = mv.create_state(config, mv.build_model(config, 2), (8, 8, 3), 1).variables
    model = mv.Model(config, variables, ("a", "b"), mv.load(tiny_run.folder.path).preprocessing)
    write_model(model, tmp_path / "m.safetensors")
    opened = mv.load(tmp_path / "m.safetensors", trunk=WithOurLayers)
    chex.assert_trees_all_equal(opened.params, jax.device_get(model.params), strict=True)


def test_a_module_in_the_working_folder_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    shutil.copy(sys.modules[LinenNet.__module__].__file__, "nets_beside_me.py")
    assert mv.load_config("digits", {"model.name": "nets_beside_me:NNXNet"}).model.width == 6


def test_fields_are_read_as_typed_and_all_count_in_the_identity(trained):
    typed = {"model.widths": "4, 8", "model.dropout": "0", "model.groups": "None"}
    config = mv.load_config("digits", {"model.name": LinenNet} | typed)
    assert flatten(config.model) == {
        "name": "tests.own_trunks:LinenNet",
        "widths": (4, 8),
        "dropout": 0.0,
        "groups": None,
        "embedding": 0,
    }
    assert "name: tests.own_trunks:LinenNet" in str(config)
    identity = json.loads(RunFolder(trained[1].folder.path).identity_file.read_text())
    assert identity["fields"]["model.dropout"] == 0.2


class GivesMaps(nn.Module):
    def __call__(self, images, train):
        return images


class LacksTrain(nn.Module):
    def __call__(self, images):
        return images.mean(axis=(1, 2))


class Counts(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return images.mean(axis=(1, 2)) + self.variable("counter", "calls", jnp.zeros, ()).value


class HalfWeights(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(2, param_dtype=jnp.bfloat16)(images.mean(axis=(1, 2)))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.name": GivesMaps}, r"must give features \(N, D\)"),
        ({"model.name": LacksTrain}, r"called as module\(images, train\)"),
        ({"model.name": Counts}, 'calls of Counts is in "counter"'),
        ({"model.name": HalfWeights}, "must be float32"),
        ({"model.name": nn.Dense}, "Give features a default"),
        ({"model.name": LinenNet()}, "not an instance"),
        ({"model.name": "json:loads"}, "must be a class"),
        ({"model.name": "tests.own_trunks:Absent"}, "Cannot import"),
        ({"model.name": LinenNet, "model.activation": "relu"}, "has no field model.activation"),
        ({"model.name": LinenNet, "model.dropout": "some"}, "model.dropout must be a number"),
        ({"model.name": LinenNet, "multiverse.at": "Block_0"}, "are embedding, head"),
    ],
)
def test_a_trunk_that_cannot_work_is_refused_before_training(new_run, overrides, message):
    with pytest.raises(mv.UserError, match=message):
        new_run.train({"multiverse.at": "head"} | overrides)
    assert not new_run.folder.path.exists()
