import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import scipy.special

import multiverse_jax as mv
from multiverse_jax.inference.model import write_model
from multiverse_jax.training import finetuning
from multiverse_jax.training.compiled import compile_run
from multiverse_jax.training.finetuning import fitted_head
from multiverse_jax.training.setup import set_up
from tests.tiny import tiny_arrays

DATA = tiny_arrays(seed=3)


def config_from(base, **settings):
    common = {"finetune.model": str(base), "model.embedding": 6, "train.epochs": 12}
    return mv.load_config("custom", common | {"train.convolution": "reference"} | settings)


def test_a_frozen_trunk_stays_and_its_features_are_computed_once(tiny_run, tmp_path, monkeypatch):
    settings = {"finetune.freeze": True, "multiverse.copies": 3, "train.learning_rate": 0.3}
    config = config_from(tiny_run.folder.path, **settings)
    base, model = mv.load(tiny_run.folder.path), mv.train(config, tmp_path / "run", DATA)
    jax.tree.map(
        np.testing.assert_array_equal, model.params["trunk"], base.averaged().params["trunk"]
    )
    assert model.params["head"]["kernel"].shape == (3, 6, 5)
    assert model.preprocessing == base.preprocessing

    result = json.loads((tmp_path / "run" / "result.json").read_text())
    from_images = np.mean(model.predict(DATA["x_test"]).argmax(1) != DATA["y_test"])
    assert result["test_error"] == from_images < 0.5
    monkeypatch.setattr(finetuning, "trunk_features", None)
    assert compile_run(set_up(config, DATA)).dataset.test.features.shape == (35, 64)


def test_the_same_weights_at_another_depth_have_features_of_their_own(tiny_run, tmp_path):
    for layers in (1, 3):
        base = mv.load(tiny_run.folder.path).with_layers(layers)
        write_model(base, file := tmp_path / f"{layers}.safetensors")
        setup = set_up(config_from(file, **{"finetune.freeze": True}), DATA)
        found = finetuning.with_features(setup.dataset, setup.base, setup.config).test.features
        expected = next(base.forward(DATA["x_test"], {}, finetuning.trunk_features))
        np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-5)


def test_training_starts_from_the_base_and_moves_its_trunk(tiny_run):
    compiled = compile_run(set_up(config_from(tiny_run.folder.model_file), DATA))
    base, state = mv.load(tiny_run.folder.path).averaged(), compiled.new_state()
    for part in ("trunk", "embedding"):
        jax.tree.map(np.testing.assert_array_equal, state.params[part], base.params[part])
    with compiled.feed(0) as feed:
        state, _ = compiled.runners[1](state, feed(0, 1))
    before, after = (m.params["trunk"]["stem"]["kernel"] for m in (base, state))
    assert 0 < np.abs(after - before).max() < 0.01


def test_fixed_layers_stay_while_the_others_learn(tiny_run):
    def fixing(names):
        return set_up(config_from(tiny_run.folder.model_file, **{"finetune.fixed": names}), DATA)

    compiled = compile_run(fixing("ste"))
    before = mv.load(tiny_run.folder.path).averaged().params["trunk"]
    with compiled.feed(0) as feed:
        after = compiled.runners[1](compiled.new_state(), feed(0, 1))[0].params["trunk"]
    jax.tree.map(np.testing.assert_array_equal, after["stem"], before["stem"])
    assert np.abs(after["stack"]["kernel"] - before["stack"]["kernel"]).max() > 0
    with pytest.raises(mv.UserError, match=r"'block0', but no layer's name starts so.*fixed=stem$"):
        fixing("stem,block0")


def test_the_names_of_fixed_layers_do_not_matter_to_a_frozen_trunk(tiny_run):
    config = mv.load_config("photos:small", {"finetune.model": tiny_run.folder.path})
    config.data.image_size = 8
    assert set_up(config, DATA).config.model.name == "recursive"


@pytest.mark.parametrize("classes", [2, 4])
def test_a_fitted_head_minimises_the_regularised_cross_entropy(classes):
    random = np.random.default_rng(0)
    labels = np.arange(200) % classes
    x = (random.normal(size=(200, 5)) + np.eye(5)[labels]) * [0.5, 1, 2, 1, 3] + 7
    head = fitted_head(x, labels, classes, balanced=False)
    kernel = head["kernel"][0].astype(np.float64)
    residuals = scipy.special.softmax(x @ kernel + head["bias"], axis=1) - np.eye(classes)[labels]
    standard, weights = (x - x.mean(0)) / x.std(0), kernel * x.std(0)[:, None]
    np.testing.assert_allclose(residuals.mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(-0.01 * standard.T @ residuals[:, -1], weights[:, -1], atol=1e-3)


def test_training_can_start_from_a_fitted_head(tiny_run):
    config = config_from(tiny_run.folder.model_file, **{"finetune.fit_head": True})
    compiled = compile_run(set_up(config, DATA))
    with compiled.feed(0) as feed:
        _, metrics = compiled.runners[1](compiled.new_state(), feed(0, 1))
    # A new head would give ln 5 = 1.6.
    assert metrics["loss"][0] < 1.5


def test_a_trunk_can_learn_and_keep_its_statistics():
    settings = {"finetune.keep_statistics": True, "model.maps": 2, "train.convolution": "reference"}
    config = mv.load_config("custom", settings)
    model = mv.build_model(config, 2)
    before = mv.create_state(config, model, (8, 8, 3), 1)
    batch = {"image": DATA["x_train"][:4] / np.float32(255), "label": np.arange(4) % 2}
    after, _ = jax.jit(mv.make_train_step(config, model, 1))(before, batch)
    jax.tree.map(np.testing.assert_array_equal, after.batch_stats, before.batch_stats)
    first, second = (state.params["trunk"]["conv1_norm"]["bias"] for state in (before, after))
    assert np.abs(second - first).max() > 0


def test_a_run_knows_its_base_by_content_and_records_what_was_chosen(tiny_run, tmp_path):
    def settled(base):
        return set_up(config_from(base, **{"train.epochs": 0}), DATA).config

    config, model = settled(tiny_run.folder.path), mv.load(tiny_run.folder.path)
    assert (config.data.image_size, config.train.batch_size, config.train.epochs) == (8, 16, 100)
    assert set_up(config, DATA).config == config
    moved = shutil.copy(tiny_run.folder.model_file, tmp_path / "moved.safetensors")
    assert settled(moved).finetune.digest == config.finetune.digest
    write_model(dataclasses.replace(model, variables=jax.tree.map(abs, model.variables)), moved)
    assert settled(moved).finetune.digest != config.finetune.digest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"finetune.freeze": True}, "finetune.model=MODEL"),
        ({"finetune.fit_head": True, "multiverse.copies": 2}, "fit_head=False"),
        ({"finetune.model": "nowhere"}, "No such file"),
        ({"finetune.model": "a", "multiverse.at": "conv4"}, "only the embedding and the head"),
    ],
)
def test_mistakes(tmp_path, settings, message):
    with pytest.raises(mv.UserError, match=message):
        mv.train(mv.load_config("custom", settings), tmp_path / "run", DATA)
