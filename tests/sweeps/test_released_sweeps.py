"""`made_by_0.1.0` holds two sweeps of its `tiny.json`, without their models, logs and pages:

multiverse-jax sweep --config=tiny.json --workdir=plain --vary=model.maps=2,4
multiverse-jax sweep --config=tiny.json --workdir=study --study=noise --vary=seed=0
"""

import shutil
from pathlib import Path

import pytest

import multiverse_jax as mv
from multiverse_jax.sweeps.folder import SweepFolder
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
