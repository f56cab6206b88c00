"""The `workstation` scale, and verdicts when the seeds have come unequally far."""

import dataclasses

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.studies.catalogue import STUDIES
from multiverse_jax.studies.request import StudyRequest
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.pooling import Outcomes
from multiverse_jax.sweeps.request import StoredTrials
from tests.studies.made_up import eigen_world, made_up_sweep


def test_a_workstation_trains_narrow_nets_first_and_the_widest_once(tmp_path, monkeypatch):
    monkeypatch.setattr("multiverse_jax.sweeps.request.check_feasible", lambda *_: None)
    request = StudyRequest(StoredTrials(SweepFolder(tmp_path)))
    base = mv.load_config("digits", {"model.tied": False})
    request.add_studies(base, ["layers", "parameters"], "workstation", {"seed": [0, 1]})
    request.add_sequels(SweepFolder(tmp_path))
    depths = [(1, True), *((layers, tied) for layers in (2, 4, 8) for tied in (True, False))]
    widths = [(0, 32), (0, 64), (1, 32), (1, 64), (0, 128)]
    assert [
        ((c.seed, c.model.maps), (c.model.layers, c.model.tied)) for c in request.configs.values()
    ] == [(width, depth) for width in widths for depth in depths]
    assert [len(set(names)) for names in request.studies.values()] == [35, 30]
    assert not request.incomplete


def test_a_workstation_has_six_matched_pairs_from_narrow_to_wide():
    trials = STUDIES["maps"].design(mv.load_config("cifar10_tied"), "workstation")
    untied, tied = ([trial["model.maps"] for trial in trials[start::2]] for start in (0, 1))
    assert len(set(zip(untied, tied, strict=True))) == 6
    assert tied == sorted(tied)
    assert min(untied) >= 32
    assert max(tied) <= 72


def test_a_design_gets_the_length_that_was_chosen_for_the_data(tmp_path):
    request = StudyRequest(StoredTrials(SweepFolder(tmp_path)))
    base = mv.load_config("custom", {"data.name": "digits"})
    base.data.target_classes = (8, 9)
    request.add_studies(base, ["transfer"], "laptop", {"seed": [0]})
    *usual, longer = (config.train.epochs for config in request.configs.values())
    assert set(usual) == {longer / 2}


def steeper_when_wider(config, sign):
    """Each doubling of the layers gains M / 32 points, so a slope shows which widths it is of."""
    error = 0.5 - 0.01 * np.log2(config.model.layers) * config.model.maps / 32
    return eigen_world(config, sign) | {"test_error": error, "train_error": error}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    path = tmp_path_factory.mktemp("grid")
    return made_up_sweep(path, "svhn_tied", ["grid"], steeper_when_wider, 1, 3, "paper").trials()


def cut_short(trials, is_finished):
    unfinished = {"status": "unfinished", "result": {}}
    return Outcomes(
        [t if is_finished(t.values) else dataclasses.replace(t, **unfinished) for t in trials]
    )


def with_whole_widths(grid, widths_of_seeds):
    """Every seed has begun every other width too, which must not count."""
    return cut_short(
        grid, lambda v: v["model.maps"] in widths_of_seeds[v["seed"]] or v["model.layers"] < 4
    )


def test_each_whole_width_of_each_seed_is_a_sample(grid):
    claim = STUDIES["layers"].claims(with_whole_widths(grid, [(32, 64, 128), (32,), ()]))[0]
    assert claim.samples == pytest.approx([-1, -1, -2, -4], abs=0.15)
    assert claim.quantity.endswith("(M = 32, 64, 128)")
    assert claim.measured_text.endswith("4 width(s)")


@pytest.mark.parametrize(
    ("widths_of_seeds", "used", "seeds"),
    [
        ([(32, 64, 128), (32, 64), ()], (32, 64), 2),
        ([(32, 64), (32, 64), (32,)], (32, 64), 2),
        ([(32, 64, 128), (32,), (32,)], (32, 64, 128), 1),
        ([(32, 128), (32, 64), (32, 128)], (32, 128), 2),
        ([(32, 64), (), ()], (32, 64), 1),
    ],
)
def test_a_slope_across_widths_has_the_same_widths_in_each_seed(grid, widths_of_seeds, used, seeds):
    claim = STUDIES["grid"].claims(with_whole_widths(grid, widths_of_seeds))[0]
    # The mean of log2(L) is 1.5 for tied nets and 2 for untied ones, of which there are 4 and 3.
    errors = [-12 / 7 * maps / 32 for maps in used]
    slope = np.polyfit(np.log2(used), errors, 1)[0]
    assert claim.samples == pytest.approx(seeds * [slope], abs=0.15)
    assert claim.quantity.endswith(f"(M = {', '.join(map(str, used))})")


@pytest.mark.parametrize("asked_for_more", [False, True])
def test_one_width_gives_no_figure_that_needs_two(grid, asked_for_more):
    outcomes = cut_short(grid, lambda values: values["model.maps"] == 32)
    outcomes = outcomes if asked_for_more else outcomes.finished
    claims = [
        c for name in ("grid", "layers", "parameters") for c in STUDIES[name].claims(outcomes)
    ]
    assert [claim.statement for claim in claims if len(claim.samples) != 3] == [
        "More maps lower the training error.",
        "A budget of parameters is better spent on more layers.",
    ]
    assert {len(claim.samples) for claim in claims} == {0, 3}


def test_each_finished_pair_of_each_seed_is_a_sample(tmp_path):
    def world(config, sign):
        error = 0.2 + 0.2 * (config.model.tied and config.model.maps > 65)
        return eigen_world(config, sign) | {"test_error": error}

    trials = made_up_sweep(tmp_path, "cifar10_tied", ["maps"], world, 1, 2, "workstation").trials()
    outcomes = cut_short(trials, lambda values: values["seed"] == 0 or values["model.maps"] <= 65)
    (claim,) = STUDIES["maps"].claims(outcomes)
    assert sorted(claim.samples) == pytest.approx(6 * [0] + 3 * [200 / 3], abs=2)
    assert claim.measured_text.endswith("9 pair(s)")


@pytest.mark.parametrize("base", ["cifar10_tied", "svhn_tied"])
@pytest.mark.parametrize("scale", ["laptop", "workstation", "paper"])
def test_no_two_pairs_share_a_net(base, scale):
    trials = STUDIES["maps"].design(mv.load_config(base), scale)
    assert len({tuple(trial.values()) for trial in trials}) == len(trials)
