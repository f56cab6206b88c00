import re
from dataclasses import replace

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.config import checked_config
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.evaluation.verification import all_pairs_accuracy
from multiverse_jax.inference.model import write_model
from multiverse_jax.storage import read_json, write_json
from multiverse_jax.studies import controls, noise
from multiverse_jax.studies.catalogue import STUDIES, findings
from multiverse_jax.studies.copies import MEASURES
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.studies.request import StudyRequest
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.pooling import pool_seeds
from multiverse_jax.sweeps.request import StoredTrials
from multiverse_jax.sweeps.running import run_sweep
from tests.inference.random_models import random_model

pytestmark = pytest.mark.usefixtures("blank_figures")

EPOCHS = 7
SMALL = {"model.name": "small", "model.maps": 2, "data.target_classes": (8, 9)}
# The decay that does best on the tuning classes, by k and whether the head is a cosine.
BEST = {
    (1, False): 1.5e-3,
    (1, True): 4.5e-3,
    (2, False): 5e-4,
    (3, False): 5e-4,
    (5, False): 1.5e-3,
}


def result_of(accuracy, rank=30):
    errors = {f"{split}_error": 0.4 for split in ("train", "validation", "test")}
    figures = {"num_params": 9, "effective_rank": rank, "mean_abs_cosine": 0.25}
    return {**figures, **errors, **dict.fromkeys(MEASURES, accuracy)}


class World:
    """An executor whose results follow a formula. On the real target, less decay is better."""

    def __init__(self, model_file=None, fate=lambda config: "finished"):
        self.model_file, self.fate, self.rounds = model_file, fate, []

    def __call__(self, folder, names):
        self.rounds.append([checked_config(read_json(folder.config_file(name))) for name in names])
        for name, config in zip(names, self.rounds[-1], strict=True):
            run = folder.run_folder(name)
            if self.fate(config) == "finished":
                write_json(run.result_file, self.result(config) | {"data_digest": ""})
                if self.model_file:
                    run.model_file.write_bytes(self.model_file.read_bytes())
            elif self.fate(config) == "diverged":
                write_json(run.divergence_file, {"message": ""})
            yield name

    @staticmethod
    def result(config):
        k, decay = config.multiverse.copies, config.train.weight_decay
        if config.data.tuning_classes:
            return result_of(0.7 + 0.01 * (decay == BEST[k, config.head.cosine_scale > 0]))
        gain = 0.02 * (k == 5) + 0.01 * (k == 5 and not config.model.normalize)
        gain += 0.005 * (k == 2 and config.train.epochs == 2 * EPOCHS)
        # Seeds differ by far more than the methods, which only pairing sees through.
        return result_of(0.6 + 0.1 * config.seed + gain - decay, rank=60 // k + config.seed)


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs a study in a world. PCA to d dimensions has an accuracy of d percent."""
    monkeypatch.setattr("multiverse_jax.sweeps.request.check_feasible", lambda *_: None)
    monkeypatch.setattr("multiverse_jax.sweeps.running.record_costs", lambda *_: None)
    monkeypatch.setattr("multiverse_jax.studies.request.read_model", lambda *_, **__: None)
    monkeypatch.setattr(controls, "_after_pca", lambda *_, dimensions: result_of(dimensions / 100))

    def run(study, world, seeds=(0, 1), **settings):
        folder, request = (
            SweepFolder(tmp_path / "sweep"),
            StudyRequest(StoredTrials(SweepFolder("absent"))),
        )
        base = mv.load_config(
            "digits", SMALL | {"train.weight_decay": 5e-4, "train.epochs": EPOCHS} | settings
        )
        request.add_studies(base, [study], "laptop", {"seed": seeds})
        run_sweep(folder, request, world, write_report=str)
        return folder, request, findings(folder)[-1]

    return run


def test_controls_tunes_off_the_target_and_then_compares_seed_by_seed(sweep):
    folder, request, finding = sweep("controls", world := World())
    first, second = world.rounds
    searched = [config for config in first if config.data.tuning_classes]
    assert len(searched) == 3 * (len(BEST) + 1)  # k = p = 2 is searched at both of its lengths.
    assert {(c.data.tuning_classes, c.data.target_classes) for c in searched} == {
        (("2", "6"), (8, 9))
    }
    chosen = [
        ((c.multiverse.copies, c.head.cosine_scale > 0), c.train.weight_decay) for c in second
    ]
    assert sorted(chosen) == sorted(2 * [*BEST.items(), ((2, False), 5e-4)])
    assert not request.incomplete

    expected = [[0.1, 0.1], [2, 2], [0.1, 0.1], [0.6, 0.6], [61.85 - 12, 71.85 - 13], [2.3, 2.3]]
    np.testing.assert_allclose([claim.samples for claim in finding.claims], expected)
    rows = {row[0]: row[1:] for row in controls.tables(finding.outcomes)[0].rows}
    assert rows["k = 1, untuned"][:4] == ("0.0005", "40.0%", "60", "64.95%")
    assert rows["k = 5"][:4] == ("0.0015", "40.0%", "12", "+1.90 (+1.90 to +1.90)")
    assert "+1.90" in write_sweep_report(folder).read_text()
    assert (folder.path / "figures" / "controls-gains.png").exists()

    sweep("controls", more := World(), seeds=(2,))
    assert [{config.seed for config in each} for each in more.rounds] == [{2}]


def test_a_method_waits_for_its_whole_search_and_passes_over_a_diverged_setting(sweep):
    def fate(config):
        if config.train.weight_decay == 1.5e-3 and config.data.tuning_classes:
            return {1: "unfinished", 5: "diverged"}.get(config.multiverse.copies, "finished")
        return "finished"

    folder, request, finding = sweep("controls", world := World(fate=fate), seeds=(0,))
    chosen = {config.multiverse.copies: config.train.weight_decay for config in world.rounds[1]}
    assert chosen == {2: 5e-4, 3: 5e-4, 5: 5e-4}
    assert request.incomplete
    assert {claim.measured_text for claim in finding.claims} == {"no seed is complete"}
    cells = re.sub(r"(<[^>]*>|\s)+", " ", write_sweep_report(folder).read_text())
    assert "k = 1, tuned – – –" in cells


def test_a_search_from_another_decay_is_labelled_by_it(sweep):
    sweep("controls", World(), seeds=(0,))
    folder, *_ = sweep("controls", World(), seeds=(0,), **{"train.weight_decay": 1e-4})
    labels = {finding.label for finding in findings(folder)}
    assert labels == {"train.weight_decay from 0.0005", "train.weight_decay from 0.0001"}


def classes_named(tmp_path, names, images_each):
    labels = np.arange(len(names) * (images_each + 2)) % len(names)
    images = np.random.default_rng(0).integers(256, size=(len(labels), 8, 8, 1), dtype=np.uint8)
    held = 2 * len(names)
    arrays = {"x_train": images[held:], "y_train": labels[held:], "class_names": names}
    np.savez(tmp_path / "own.npz", **arrays, x_val=images[:held], y_val=labels[:held])
    return {"data.name": "custom", "data.path": tmp_path / "own.npz", "data.test_fraction": 0}


def test_controls_tunes_on_classes_whose_names_look_like_ranges(sweep, tmp_path):
    data = classes_named(tmp_path, ["1-2", "1-3", "1-4", "2024-02", "fox", "owl"], 3)
    sweep("controls", world := World(), **data, **{"data.target_classes": "fox,owl"})
    assert {config.data.tuning_classes for config in world.rounds[0]} == {(), ("1-3", "2024-02")}


@pytest.mark.parametrize(("names", "images_each"), [("abcdxy", 1), ("abcxy", 3)])
def test_controls_refuses_data_with_no_classes_to_tune_on(sweep, tmp_path, names, images_each):
    data = classes_named(tmp_path, list(names), images_each)
    with pytest.raises(mv.UserError, match="needs four classes besides the target's"):
        sweep("controls", World(), **data, **{"data.target_classes": "x,y"})


def test_leads_pairs_each_change_with_its_own_control(sweep, tmp_path):
    write_model(random_model(SMALL), tmp_path / "trained.safetensors")
    folder, _, finding = sweep("leads", world := World(tmp_path / "trained.safetensors"))
    assert "–" not in str(STUDIES["leads"].tables(finding.outcomes)[0].rows)
    gains = {claim.statement.partition(",")[0]: claim.samples for claim in finding.claims}
    assert gains == {
        "As configured": pytest.approx([2, 2]),
        "Added to a trained trunk": pytest.approx([2, 2]),
        "Trained 3 times as long": pytest.approx([2, 2]),
        "Without batch norm": pytest.approx([3, 3]),
        "With a wider embedding": pytest.approx([2, 2]),
    }
    for config in world.rounds[1]:
        start = read_json(folder.config_file(config.finetune.model.rpartition("/")[2]))
        assert (start["seed"], start["multiverse"]["copies"]) == (config.seed, 1)
    assert {len(setting.trials) for setting in pool_seeds(folder.trials())} == {2}


def test_noise_compares_errors_and_their_rise_at_one_level(sweep, monkeypatch):
    first_seed = [(0.3, 0.5), (0.1, 0.4), (0.6, 0.7), (0.3, 0.35), (0.4, 0.42)]
    errors = iter([*first_seed, *((clean, noisy + 0.1) for clean, noisy in first_seed)])

    def measure(model, dataset):
        return dict.fromkeys(map(str, noise.LEVELS), 0.3) | dict(
            zip(("0", "16"), next(errors), strict=True)
        )

    monkeypatch.setattr(noise, "errors_under_noise", measure)
    folder, _, finding = sweep("noise", world := World())
    assert {config.multiverse.at for config in world.rounds[0]} == {("conv1",)}
    lengths = [(c.multiverse.copies, c.train.epochs / EPOCHS) for c in world.rounds[0][:5]]
    assert lengths == [(1, 1), (2, 1), (4, 1), (2, 2), (4, 4)]
    expected = [[points, points] for points in (-10, 10, 20, -10, -15, -15, -8, -18)]
    np.testing.assert_allclose([claim.samples for claim in finding.claims], expected)
    assert "55.0% (50.0% to 60.0%)" in write_sweep_report(folder).read_text()
    sweep("noise", World())  # Nothing is measured twice: no errors are left.


def test_noise_has_the_stated_deviation_and_stays_in_range():
    grey, white = (np.full((20, 16, 16, 3), value, np.uint8) for value in (128, 255))
    assert noise.with_noise(grey, 8).std() == pytest.approx(8, rel=0.03)
    assert noise.with_noise(white, 8).min() > 200
    np.testing.assert_array_equal(noise.with_noise(grey, 0), grey)


def test_the_probes_measure_a_real_model(tiny_run):
    model, dataset = (
        mv.load(tiny_run.folder.path),
        load_dataset(mv.load_config(tiny_run.config_file).data),
    )
    assert noise.errors_under_noise(model, dataset)["0"] == tiny_run.result()["test_error"]

    source = model.embed(dataset.train.images).astype(np.float64)
    directions = np.linalg.eigh(np.cov(source.T)).eigenvectors[:, -2:]
    reduced = (model.embed(dataset.target.images) - source.mean(axis=0)) @ directions
    # The images of a data set have had their crop.
    cropping = replace(model, preprocessing=replace(model.preprocessing, crop=0.5))
    found = controls._after_pca(cropping, dataset, dimensions=2)["transfer_all_pairs_accuracy"]
    assert found == pytest.approx(all_pairs_accuracy(reduced, dataset.target.labels))
