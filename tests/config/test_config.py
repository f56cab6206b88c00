import copy
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.config import checked_config, flatten
from multiverse_jax.config.recipes import shipped_recipes
from multiverse_jax.config.schema import fields_for

PAPERS_RECIPES = [name for name in shipped_recipes() if "tied" in name or "multi" in name]


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_recipe_is_sound_and_survives_json(name, tmp_path):
    for variant in ("", ":small", ":paper")[: 3 if name in PAPERS_RECIPES else 2]:
        config = checked_config(mv.load_config(name + variant))
        assert config == mv.load_config(f"{shipped_recipes()[name]}{variant}")
        (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
        assert mv.load_config(tmp_path / "config.json") == config


@pytest.mark.parametrize("name", ["svhn_tied", "svhn_untied", "cifar10_tied", "cifar10_untied"])
def test_paper_variant_is_eigens_optimiser_without_augmentation(name):
    config = mv.load_config(f"{name}:paper")
    train = config.train
    assert (train.batch_size, train.momentum, train.schedule) == (128, 0.9, "constant")
    assert train.learning_rate == pytest.approx(1e-3 * 128)
    assert not any(
        [train.warmup_steps, train.clip_norm, train.weight_decay, *config.augment.values()]
    )
    assert config.model.tied == name.endswith("_tied")


@pytest.mark.parametrize("name", ["cifar10_tied", "cifar10_untied"])
def test_unaugmented_keeps_the_rules_of_table_1_and_the_papers_net(name):
    config, paper = (mv.load_config(f"{name}:{variant}") for variant in ("unaugmented", "paper"))
    train = config.train
    assert not any([train.weight_decay, train.label_smoothing, *config.augment.values()])
    assert paper.model.stem_std == 0.1
    assert config.model.to_dict() | {"stem_std": 0.1} == paper.model.to_dict()


def test_another_trunk_brings_its_own_fields():
    assigned = mv.load_config("svhn_tied")
    assigned.model.name = "nin"
    overridden = mv.load_config("svhn_tied", {"model.name": "nin"})
    for config in (assigned, overridden):
        assert config.model.to_dict() == {"name": "nin", "dropout": 0.5, "embedding": 100}
    with pytest.raises(AttributeError):
        assigned.model.layers = 3
    assert mv.load_config("svhn_tied", {"model.maps": 9, "model.name": "small"}).model.maps == 9
    assert mv.load_config("svhn_tied", {"model.name": "recursive"}).model.stem_std == 0.001


def test_an_assigned_value_of_another_type_is_read_or_refused(tmp_path):
    config = copy.deepcopy(mv.load_config("digits"))
    config.data.path, config.multiverse.at, config.model.layers = tmp_path, ["stem"], np.int64(3)
    assert (config.data.path, config.multiverse.at) == (str(tmp_path), ("stem",))
    assert json.loads(config.to_json())["model"]["layers"] == 3
    config.data.image_size, config.train.epochs = "16", "auto"
    assert (config.data.image_size, config.train.epochs) == (16, "auto")
    config.train.epochs = 3
    for section, key in ((config.train, "epochs"), (config.model, "maps"), (config, "seed")):
        with pytest.raises(mv.UserError, match=f"{key} must be a whole number"):
            setattr(section, key, "many")
    with pytest.raises(mv.UserError, match="one by one"):
        config.train = 3


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("model.tied", "false", False),
        ("train.weight_decay", "1e-4", 1e-4),
        ("train.steps", "1e3", 1000),
        ("train.epochs", "Auto", "auto"),
        ("train.epochs", "0", "auto"),
        ("data.image_size", "32 X 20", "32x20"),
        ("data.image_size", "32x32", 32),
        ("multiverse.at", "stem", ("stem",)),
        ("multiverse.at", "stem, head", ("stem", "head")),
        ("multiverse.at", "('stem',\"head\",)", ("stem", "head")),
        ("data.target_classes", "7,1-3", (1, 2, 3, 7)),
        ("data.target_classes", "()", ()),
    ],
)
def test_values_are_read_as_people_type_them(field, text, value):
    assert flatten(mv.load_config("digits", {field: text}))[field] == value


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.epoch": 3}, "Did you mean train.epochs"),
        ({"layers": 3}, "Did you mean model.layers"),
        ({"model.name": "nin", "model.layers": 3}, "nin trunk has no field model.layers"),
        ({"model.name": "resnet"}, "one of recursive, compact, micro, strided"),
        ({"model.layers": 0}, "from 1 to 128"),
        ({"model.layers": 2.5}, "whole number"),
        ({"model.layers": True}, "whole number"),
        ({"model.tied": "maybe"}, "True or False"),
        ({"train.learning_rate": "nan"}, "above 0"),
        ({"data.validation_fraction": 1}, "below 1"),
        ({"data.image_size": "32x0"}, "a height and a width"),
        ({"data.image_size": "3x3x3"}, "a height and a width"),
        ({"data.name": "mnist"}, "tfds:NAME"),
        ({"data.target_classes": "9-3"}, "class names or numbers"),
        ({"multiverse.at": "conv33"}, "are stem, stack, embedding, head"),
        ({"multiverse.copies": 2, "head.cosine_scale": 8}, "cosine head cannot have copies"),
        ({"multiverse.at": "head,head"}, "different names"),
        ({"multiverse.at": "embedding"}, "set model.embedding"),
    ],
)
def test_mistakes_name_the_cause(overrides, message):
    with pytest.raises(mv.UserError, match=message):
        checked_config(mv.load_config("digits", overrides))


@given(
    st.sampled_from(sorted(fields_for("recursive"))),
    st.one_of(st.text(max_size=8), st.floats(), st.integers(), st.none(), st.lists(st.integers())),
)
def test_any_value_is_refused_clearly_or_settles(field, value):
    try:
        config = checked_config({field: value})
    except mv.UserError:
        return
    assert checked_config(json.loads(json.dumps(config.to_dict()))) == config


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("absent.py", None, "neither a file nor a shipped name: casia"),
        ("digits:huge", None, "no variant :huge. It has :small"),
        ("mine.py", "x = 1", "must define get_config"),
        ("mine.py", "def get_config(:", "SyntaxError"),
        ("mine.py:small", "def get_config(): return {}", "It has none"),
    ],
)
def test_configs_that_cannot_be_loaded(tmp_path, monkeypatch, name, source, message):
    monkeypatch.chdir(tmp_path)
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(mv.UserError, match=message):
        mv.load_config(name)
