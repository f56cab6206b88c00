"""`made_by_0.1.0` holds two sweeps of its `tiny.json`, without their models, logs and pages:

multiverse-jax sweep --config=tiny.json --workdir=plain --vary=model.maps=2,4
multiverse-jax sweep --config=tiny.json --workdir=study --study=noise --vary=seed=0
"""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest

import multiverse_jax as mv
from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.sweeps.folder import SweepFolder, varied_fields
from multiverse_jax.sweeps.request import Request, StoredTrials, product
from tests.sweeps.executors import read_results, train_here

RELEASED = Path(__file__).with_name("made_by_0.1.0")
CONFIG = RELEASED / "tiny.json"


def copy_of(name, tmp_path):
    return SweepFolder(shutil.copytree(RELEASED / name, tmp_path / name))


def test_a_plain_sweep_keeps_its_rows_and_trains_only_what_is_new(tmp_path, monkeypatch):
    folder, trained = copy_of("plain", tmp_path), train_here(monkeypatch)
    before = read_results(folder)
    rows = mv.sweep(CONFIG, folder.path, {"model.maps": [2, 4, 5]})
    assert [row["status"] for row in rows] == 3 * ["finished"]
    assert [f"trials/{name}" for name in trained] == [rows[2]["trial"]]
    assert read_results(folder)[:2] == before
    operations = [trial.result["costs"]["multiply_adds"] for trial in folder.trials()]
    assert operations == sorted(set(operations))


def test_a_study_opens_with_its_measurements(tmp_path):
    page = Path(mv.report(copy_of("study", tmp_path).path)["report"]).read_text("utf-8")
    assert "Copies in the first layer, against image noise" in page
    assert "1 seed(s)" in page


def test_a_study_takes_another_seed_as_the_same_study(tmp_path, monkeypatch):
    folder, asked = copy_of("study", tmp_path), []
    ((key, old),) = folder.studies().items()
    monkeypatch.setattr("multiverse_jax.api.sweeping.write_sweep_report", str)
    monkeypatch.setattr(
        "multiverse_jax.api.sweeping.run_locally", lambda _, names, **__: asked.extend(names) or ()
    )
    result = mv.sweep(CONFIG, folder.path, {"seed": [0, 1]}, study="noise")
    assert folder.studies() == {key: sorted([*old, *asked])}
    assert len(result.failed) == len(asked) >= len(old)
    errors = {t.values["multiverse.copies"]: t.result["noise"] for t in folder.trials() if t.result}
    assert result.claims[0]["samples"] == pytest.approx([100 * (errors[2]["16"] - errors[1]["16"])])


def test_a_trials_config_extends_its_sweep_after_a_default_has_changed(
    tmp_path, monkeypatch, caplog
):
    folder = copy_of("plain", tmp_path)
    # This one had not started when the sweep was stopped.
    shutil.rmtree(folder.run_folder("6a0a54c9").path)
    changed = dataclasses.replace(SCHEMA["train.average"], default=0.9)
    monkeypatch.setitem(SCHEMA, "train.average", changed)
    monkeypatch.setattr("multiverse_jax.api.sweeping.estimate_seconds", len)
    vary = {"model.maps": [2, 4, 5]}

    assert mv.sweep(CONFIG, folder.path, vary, dry_run=True)["to_run"] == 3
    assert "train.average was 0.0, now 0.9" in caplog.text
    (stored,) = re.findall(r"--config=(\S+)\.$", caplog.text, re.MULTILINE)

    request = Request(StoredTrials(folder))
    names = request.add(mv.load_config(stored), product(vary))
    assert set(names[:2]) == {"1ced44eb", "6a0a54c9"}
    assert request.pending(folder) == ["6a0a54c9", names[2]]


def test_an_unstarted_trial_is_told_by_its_size_and_found_after_its_data_has_moved(
    tiny_run, tmp_path
):
    folder = copy_of("plain", tmp_path)
    shutil.rmtree(folder.run_folder("6a0a54c9").path)
    assert varied_fields(folder.trials()) == ["model.maps"]
    base = mv.load_config(folder.config_file("6a0a54c9"))
    same, larger = Request(StoredTrials(folder)).add(base, product({"data.image_size": [8, 12]}))
    assert same == "6a0a54c9" != larger

    first = Request(StoredTrials(folder))
    names = first.add(mv.load_config(tiny_run.config_file), [{}])
    with folder.claim(first.configs, {}):
        moved = {"data.path": shutil.copy(tiny_run.data_file, tmp_path)}
        assert Request(StoredTrials(folder)).add(first.configs[names[0]], [moved]) == names
