"""The commands as Python functions. tests/cli checks their figures through the command line."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.flags import COMMANDS
from multiverse_jax.cli.main import main
from tests.tiny import tiny_arrays

ARRAYS = tiny_arrays()
IMAGES = ARRAYS["x_test"][[0, 7, 14, 15]]


@pytest.fixture
def model(tiny_run):
    return mv.load(tiny_run.folder.path)


def test_every_command_is_a_function():
    assert [name for name in COMMANDS if not callable(getattr(mv, name))] == []


@pytest.mark.parametrize("words", [["--help"], ["sweep", "--help"], ["predict", "--help"]])
def test_help_does_not_import_jax(words):
    code = (
        "import sys, atexit, multiverse_jax.cli.main as cli\n"
        "atexit.register(lambda: print(sorted({'jax', 'flax', 'numpy'} & set(sys.modules))))\n"
        "cli.main()"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, *words], text=True)
    assert printed.startswith("usage:")
    assert printed.endswith("[]\n")


def test_a_model_from_a_run_has_its_result(tiny_run, model):
    assert model.result == mv.train(tiny_run.config_file, tiny_run.folder.path).result
    assert model.result == tiny_run.result()
    assert mv.load(tiny_run.folder.model_file).result is None
    assert model.with_layers(5).result is None


def test_results_have_the_keys_of_json(tiny_run, model, capsys):
    folder, data = str(tiny_run.folder.path), str(tiny_run.data_file)
    calls = {
        ("evaluate", folder): mv.evaluate(model),
        ("verify", folder, f"--data={data}"): mv.verify(folder, data=data),
        ("depth", folder, "--layers=2"): mv.depth(model, layers=[2]),
        ("list", "--card=svhn_compact"): mv.list(card="svhn_compact"),
    }
    for words, result in calls.items():
        assert main([*words, "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == result


def test_images_may_be_of_any_kind(model, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    Image.fromarray(IMAGES[1]).save(opened := io.BytesIO(), "PNG")
    opened.seek(0)
    mixed = [tmp_path, opened, Image.fromarray(IMAGES[2]), IMAGES[3]]
    rows, probabilities = mv.predict(model, mixed), model.predict(IMAGES)
    assert [row["path"] for row in rows] == [str(tmp_path / "a.png"), 1, 2, 3]
    assert [row["label"] for row in rows] == [model.class_names[n] for n in probabilities.argmax(1)]
    np.testing.assert_array_equal(mv.embed(model, IMAGES)["embeddings"], model.embed(IMAGES))
    (best,) = mv.search(model, Image.fromarray(IMAGES[2]), IMAGES, top=1)
    assert best == {"query": 0, "rank": 1, "path": 2, "cosine": 1.0}
    assert mv.verify(model, IMAGES[0], tmp_path / "a.png")["same"] is True
    assert mv.verify(model, IMAGES[:2]) == mv.verify(model, *IMAGES[:2])


def test_an_unreadable_file_does_not_cost_the_others(model, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    with pytest.raises(mv.UnreadableError, match="1 file") as caught:
        mv.predict(model, [tmp_path / "absent.png", tmp_path / "a.png"])
    assert [row["path"] for row in caught.value.result] == [str(tmp_path / "a.png")]


def test_the_guards_against_leakage_hold_in_python(model):
    trained = {"x_train": ARRAYS["x_train"][:40], "y_train": ARRAYS["y_train"][:40]}
    with pytest.raises(mv.UserError, match="also training images"):
        mv.verify(model, data=trained | {"class_names": ["x", "y"]})
    held_out = mv.evaluate(model, trained | {"class_names": ["ant", "bee"]})
    assert held_out["examples"] == 8
    assert mv.verify(model, IMAGES[:2], copies=1)["threshold"] is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: mv.predict(IMAGES, model), "The model comes first"),
        (lambda model: mv.predict(model, []), "No images"),
        (lambda model: mv.verify(model, "a/folder"), "either two images"),
        (lambda model: mv.verify(model, IMAGES), "either two images"),
        (lambda model: mv.verify(model, IMAGES[:2], threshold=2), "from -1 to 1"),
        (lambda model: mv.search(model, IMAGES, IMAGES, top=0), "top must be"),
        (lambda model: mv.list(card="absent"), "svhn_compact"),
        (lambda model: mv.train("digits", "gs://bucket/run"), "is a URL"),
        (lambda model: mv.load_config("digits", {"data.path": "s3://b/photos"}), "is a URL"),
    ],
)
def test_mistakes_name_the_cause(model, call, message):
    with pytest.raises(mv.UserError, match=message):
        call(model)


def test_results_print_as_tables_in_which_text_stays_text(model, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "<b>\x1b[2J.png")
    rows = mv.predict(model, tmp_path)
    assert repr(rows).split()[:3] == ["path", "label", "probability"]
    assert "<b>\\x1b[2J.png" in repr(rows)
    assert "&lt;b&gt;" in rows._repr_html_()
    assert "array (4, 6)" in repr(mv.embed(model, IMAGES))


def test_a_run_that_was_stopped_before_its_report_gets_one(tiny_run, new_run, monkeypatch):
    shutil.copytree(tiny_run.folder.path, new_run.folder.path)
    new_run.folder.result_file.unlink()
    drawn = []

    def stopped(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("multiverse_jax.training.finishing.write_run_report", stopped)
    with pytest.raises(KeyboardInterrupt):
        new_run.train()
    monkeypatch.setattr("multiverse_jax.training.finishing.write_run_report", drawn.append)
    new_run.train()
    assert drawn == [new_run.folder.path]


def test_a_report_that_fails_does_not_cost_the_model(tiny_run, new_run, monkeypatch, caplog):
    shutil.copytree(tiny_run.folder.path, new_run.folder.path)
    new_run.folder.report_file.unlink()
    monkeypatch.setattr("multiverse_jax.training.finishing.write_run_report", lambda path: 1 / 0)
    assert new_run.train().result == tiny_run.result()
    assert "report could not be drawn" in caplog.text
