"""Programs, run folders and model files of every release keep working."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax import migrations
from multiverse_jax.cli.main import main
from multiverse_jax.config import flatten
from multiverse_jax.config.schema import SCHEMA, fields_for
from multiverse_jax.models import TRUNKS
from multiverse_jax.runs import RunFolder
from tests.released.interface import interface
from tests.tiny import at_step

RELEASES = ["0.1.0", "0.2.0", "0.3.0"]
with_enrolment = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
# CHANGELOG.md gives the upgrade step for each.
REMOVED = {"recipe custom_pretrained"}


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """A copy of the release's record is the working folder."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "release"))


def assert_gives_the_recorded_outputs(model, tolerance):
    images, outputs = np.load("tiny.npz")["x_test"], np.load("outputs.npz")
    np.testing.assert_allclose(model.predict(images), outputs["predict"], atol=tolerance)
    np.testing.assert_allclose(model.embed(images), outputs["embed"], atol=tolerance)


def test_no_name_or_flag_is_lost(release):
    # Older records also have defaults, positions and required arguments, which may change.
    then = re.sub(r"(=| at \d| needs).*", "", Path("interface.txt").read_text())
    assert set(then.splitlines()) - set(interface()) <= REMOVED


def test_a_model_file_opens_whole(release):
    model = mv.load("finished/model.safetensors")
    assert_gives_the_recorded_outputs(model, 1e-5)
    assert model.class_names == ("ant", "bee", "cat")
    assert model.classifier.copies == {"stack": 2, "head": 2}
    result = json.loads(Path("finished/result.json").read_text())
    assert model.threshold == result["transfer_threshold"]


@with_enrolment
def test_an_enrolled_model_opens_whole_and_can_be_changed(release):
    model, images = mv.load("enrolled.safetensors"), np.load("tiny.npz")["x_test"]
    outputs = np.load("enrolled_outputs.npz")
    np.testing.assert_allclose(model.predict(images), outputs["predict"], atol=1e-4)
    np.testing.assert_array_equal(model.is_known(images), outputs["is_known"])
    changed = mv.enroll(model, 255 - images[:3], ["fox"] * 3, remove=["ant"])
    assert set(changed.class_names) == {"bee", "cat", "dog", "eel", "fox"}


@with_enrolment
def test_a_file_of_embeddings_is_searched(release):
    queries = np.load("tiny.npz")["x_test"][[3, 20]]
    matches = mv.search("finished/model.safetensors", queries, "gallery.npz", top=1)
    assert [int(match["path"]) for match in matches] == [3, 20]


def test_a_finished_run_is_recognised_and_reported(release, capsys):
    assert main(["train", "--config=finished/config.json", "--workdir=finished"]) == 0
    assert "already finished" in capsys.readouterr().err
    assert main(["report", "finished"]) == 0
    assert "<img" in Path("finished/report.html").read_text()


def test_a_stopped_run_goes_on_from_where_it_was(release, monkeypatch):
    at_step(monkeypatch, 7, lambda: pytest.fail("Only six steps were left."))
    model = mv.train(mv.load_config("stopped/config.json"), "stopped")
    assert_gives_the_recorded_outputs(model, 1e-3)
    found, recorded = (RunFolder(name).read_metrics() for name in ("stopped", "finished"))
    assert found == [pytest.approx(record, abs=1e-3) for record in recorded]


@pytest.mark.parametrize("release", RELEASES[2:], indirect=True)
def test_a_run_on_related_photos_keeps_its_splits_and_its_record(release):
    model = mv.train("grouped/config.json")
    assert model.result["train_groups"] == model.result["train_examples"] / 3
    found = model.predict(np.load("tiny.npz")["x_test"])
    np.testing.assert_allclose(found, np.load("grouped_outputs.npy"), atol=1e-3)
    arrays = dict(np.load("tiny.npz"))
    own = {"x_test": arrays["x_train"][:60], "y_test": arrays["y_train"][:60]}
    assert mv.evaluate("finished/model.safetensors", own)["left_out"] == 48


def test_a_stored_run_does_not_notice_that_defaults_have_changed(release, monkeypatch, capsys):
    # Neither record has `data.whiten`, and both leave all three out of the run's identity.
    changed = {"train.learning_rate": 0.01, "data.whiten": True, "augment.mixup": 0.2}
    for name, default in changed.items():
        monkeypatch.setitem(SCHEMA, name, dataclasses.replace(SCHEMA[name], default=default))
    monkeypatch.setattr("multiverse_jax.data.survey._size_for", lambda *_: ("6x6", "A new rule."))
    stored = flatten(json.loads(Path("stopped/config.json").read_text()))
    recipe = mv.make_config({name: v for name, v in stored.items() if name not in changed})
    with pytest.raises(mv.UserError, match=r"rate was 0.128, now 0.01(?s:.*)--config=stopped"):
        mv.train(recipe, "stopped")
    at_step(monkeypatch, 7, lambda: pytest.fail("Only six steps were left."))
    assert main(["train", "--config=stopped/config.json"]) == 0
    assert_gives_the_recorded_outputs(mv.load("stopped"), 1e-3)
    assert not mv.load("finished").config.data.whiten


@with_enrolment
def test_a_file_of_embeddings_still_tells_its_model_from_another(release):
    deeper = mv.load("finished/model.safetensors").with_layers(3)
    with pytest.raises(mv.UserError, match="another model"):
        mv.search(deeper, np.load("tiny.npz")["x_test"][:1], "gallery.npz")


@pytest.mark.parametrize("run", ["tuned", "student"])
def test_a_stopped_run_knows_its_starting_model_or_teacher_again(run, tmp_path, monkeypatch):
    """The student's teacher was trained first, by a recipe that is gone."""
    records = Path(__file__).parent
    monkeypatch.chdir(shutil.copytree(records / "0.2.0-from-models", tmp_path / "release"))
    shutil.copy(records / "0.2.0" / "tiny.npz", ".")
    at_step(monkeypatch, 8, lambda: pytest.fail("At most seven steps were left."))
    found = mv.train(f"{run}/config.json").predict(np.load("tiny.npz")["x_test"])
    np.testing.assert_allclose(found, np.load("outputs.npz")[run], atol=1e-3)
    assert RunFolder(run).result_file.exists()


@pytest.mark.parametrize("trunk", TRUNKS)
def test_every_field_has_a_value_for_the_runs_that_were_stored_without_it(trunk):
    assert migrations.config({"model.name": trunk}).keys() == fields_for(trunk).keys()
