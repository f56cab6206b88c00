"""Programs, run folders and model files of every release keep working."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.runs import RunFolder
from tests.released.interface import interface
from tests.tiny import at_step

RELEASES = ["0.1.0", "0.2.0"]
with_enrolment = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
REQUIRED = r"command (\w+) needs(.*)"


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """A copy of the release's record is the working folder."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "release"))


def assert_gives_the_recorded_outputs(model, tolerance):
    images, outputs = np.load("tiny.npz")["x_test"], np.load("outputs.npz")
    np.testing.assert_allclose(model.predict(images), outputs["predict"], atol=tolerance)
    np.testing.assert_allclose(model.embed(images), outputs["embed"], atol=tolerance)


def required_flags(lines):
    matches = filter(None, (re.match(REQUIRED, line) for line in lines))
    return {match[1]: re.findall(r"\w+", match[2]) for match in matches}


def test_no_name_argument_default_or_flag_is_lost(release):
    then, now = Path("interface.txt").read_text().splitlines(), interface()
    needed, needs = required_flags(then), required_flags(now)
    assert {line for line in then if not re.match(REQUIRED, line)} - set(now) == set()
    # A flag that was required may become optional, which breaks no call.
    for command, flags in needed.items():
        assert needs[command] == [flag for flag in flags if flag in needs[command]], command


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
