"""`plan` with the costs of an export."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.exporting.estimating import chip_costs, deployment_costs
from multiverse_jax.studies.budgets import last_within
from tests.exporting.networks import varied_images
from tests.inference.random_models import random_model, with_random_rule

pytest.importorskip("ai_edge_litert")


@given(
    st.integers(0, 9),
    st.integers(1, 500),
    st.integers(0, 10**5),
    st.integers(1, 3000),
    st.integers(1, 4),
)
def test_the_search_finds_the_last_that_fits(square, linear, fixed, last, stride):
    def cost(n):
        return square * n**2 + linear * (n // stride) + fixed + 1

    found = last_within(lambda n: cost(n) / cost(last))
    assert cost(found) <= cost(last) < cost(found + 1)


@pytest.mark.parametrize("trunk", ["compact", "small"])
def test_the_costs_before_training_are_those_of_an_export(tmp_path, trunk):
    model = with_random_rule(random_model({"model.name": trunk, "model.maps": 16}))
    images = varied_images(model.preprocessing.image_shape)
    figures = mv.export(model, tmp_path / "m.tflite", int8=True, calibration=images).figures
    assert deployment_costs(model.config, model.preprocessing, model.class_names) == {
        "multiply_adds": figures["multiply_adds"],
        "working_memory": figures["working_memory"],
        "file_size": pytest.approx(figures["bytes"], rel=0.01),
    }


@pytest.mark.parametrize(("trunk", "standardize"), [("micro", "channel"), ("recursive", "image")])
def test_the_flash_and_ram_before_training_are_those_of_an_export(tmp_path, trunk, standardize):
    model = with_random_rule(random_model({"model.name": trunk, "model.maps": 16}, standardize))
    images = varied_images(model.preprocessing.image_shape)
    figures = mv.export(model, tmp_path / "m.c", calibration=images).figures
    assert chip_costs(model.config, model.preprocessing, model.class_names) == {
        "multiply_adds": figures["multiply_adds"],
        "flash": pytest.approx(figures["flash"], rel=0.005),
        "ram": figures["ram"],
    }


def test_tying_buys_maps_within_a_chips_flash_and_none_within_its_ram(capsys):
    words = ["plan", "--config=cifar10_compact", "--layers=3", "--flash=25000", "--ram=11000"]
    assert main([*words, "--json"]) == 0
    tied, untied = json.loads(capsys.readouterr().out)
    assert tied["maps"] > untied["maps"]
    assert 10_000 < tied["ram"] <= 11_000
    assert 22_000 < untied["flash"] <= 25_000


def test_the_tightest_budget_decides(capsys):
    words = ["plan", "--config=cifar100_embedding", "--file-size=1e6", "--working-memory=12800"]
    assert main([*words, "--config.model.name=small", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    # The image and the first layer's maps.
    assert (row["maps"], row["working_memory"]) == (9, 32**2 * (3 + 9))


def test_tying_buys_maps_within_a_size_of_file():
    tied, untied = mv.plan(config="cifar10_compact", layers=3, file_size=25_000)
    assert tied["steps"] == untied["steps"] == (1, 1, 1)
    assert tied["maps"] > 1.5 * untied["maps"]
    assert all(23_000 < row["file_size"] <= 25_000 for row in (tied, untied))


def test_tying_buys_none_within_multiply_adds():
    tied, untied = mv.plan(layers=3, multiply_adds=22_715_456)
    assert tied["maps"] == untied["maps"] == 71


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a budget"),
        ({"file_size": 0}, "--file-size"),
        ({"params": 10**9, "config": "cifar10_compact"}, "up to 10,000,000"),
        ({"params": 10**4, "config": "cifar10_compact", "layers": 2}, "at least 3"),
        ({"params": 10**4, "config": "cifar100_embedding", "layers": 2}, "four layers"),
        ({"params": 10**4, "config": "cifar100_multiverse"}, "recursive, compact"),
        ({"working_memory": 99, "layers": 1}, "Raise --working-memory"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(mv.UserError, match=message):
        mv.plan(**options)
