import subprocess
import sys
import types

import flax.linen as nn
import pytest

import multiverse_jax as mv
from multiverse_jax.studies.request import StudyRequest
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.request import StoredTrials
from tests.own_trunks import LinenNet, NNXNet
from tests.sweeps.executors import read_results, train_here

SHORT = {"data.train_limit": 64, "train.steps": 4, "train.batch_size": 8}
TARGET = {"data.target_classes": (8, 9), "model.embedding": 6}
# It is found only through the search path of the process that sweeps.
ELSEWHERE = """
from tests import own_trunks

class Net(own_trunks.LinenNet):
    note: str = "=1+1"
"""
READ = """
import sys, multiverse_jax as mv
mv.report(sys.argv[1])
assert not {"elsewhere", "tests.own_trunks"} & sys.modules.keys()
"""


def config_of(trunk, **settings):
    return mv.load_config("digits", {"model.name": trunk} | SHORT | settings)


@pytest.mark.slow
def test_workers_import_the_trunk_and_reading_the_folder_does_not(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "elsewhere.py").write_text(ELSEWHERE)
    monkeypatch.syspath_prepend(tmp_path / "code")
    folder = SweepFolder(tmp_path / "sweep")
    mv.sweep(config_of("elsewhere:Net"), folder.path, {"model.groups": [2, None]})
    rows = mv.sweep(config_of(NNXNet), folder.path, {"model.width": [4]})
    assert [(row["status"], row["model.groups"]) for row in rows] == [
        ("finished", None),
        ("finished", None),
        ("finished", 2),
    ]
    assert len({row["num_params"] for row in rows}) == 3

    (folder.path / "report.html").unlink()
    subprocess.run([sys.executable, "-c", READ, folder.path], check=True)
    assert "elsewhere:Net" in (folder.path / "report.html").read_text("utf-8")
    assert (folder.path / "figures" / "error_by_model_groups.png").exists()


class Noted(nn.Module):
    note: str | None = None

    def __call__(self, images, train):
        return images.reshape(len(images), -1)


def test_a_field_of_any_text_stays_text_in_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr("multiverse_jax.api.sweeping.run_locally", lambda *_, **__: ())
    notes = [None, -1, '=HYPERLINK("a,b")', "@x"]
    rows = mv.sweep(config_of(Noted), tmp_path / "sweep", {"model.note": notes})
    assert [row["model.note"] for row in rows] == notes
    written = [row["model.note"] for row in read_results(SweepFolder(tmp_path / "sweep"))]
    assert written == ["", "-1", '\'=HYPERLINK("a,b")', "'@x"]


@pytest.mark.parametrize("home", ["__main__", "a_module_with_no_file", "a function"])
def test_a_class_that_only_this_process_has_is_refused(tmp_path, monkeypatch, home):
    class Net(Noted):
        pass

    if home != "a function":
        Net.__module__, Net.__qualname__ = home, "Net"
        monkeypatch.setitem(sys.modules, home, types.SimpleNamespace(Net=Net))
    with pytest.raises(mv.UserError, match="top level of a file"):
        mv.sweep(config_of(Net), tmp_path / "sweep", {"seed": [0]})
    assert not (tmp_path / "sweep").exists()


def test_studies_put_no_copies_inside_the_trunk():
    request, config = (
        StudyRequest(StoredTrials(SweepFolder("absent"))),
        config_of(LinenNet, **TARGET),
    )
    request.add_studies(config, ["transfer"], "laptop", {"seed": [0]})
    places = {each.multiverse.at for each in request.configs.values()}
    assert places == {("head",), ("embedding", "head")}
    with pytest.raises(mv.UserError, match="noise needs a built-in trunk"):
        request.add_studies(config, ["noise"], "laptop", {})


@pytest.mark.slow
def test_a_study_measures_a_model_with_such_a_trunk(tmp_path, monkeypatch):
    train_here(monkeypatch)
    monkeypatch.setattr("multiverse_jax.api.sweeping.write_sweep_report", str)
    monkeypatch.setattr("multiverse_jax.studies.rank.COPIES", {"laptop": (1, 2)})
    result = mv.sweep(config_of(Noted, **TARGET), tmp_path / "sweep", {"seed": [0]}, study="rank")
    assert [len(claim["samples"]) for claim in result.claims] == [1, 1, 1, 1]
