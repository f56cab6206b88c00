import runpy
import sys

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from tests.tiny import tiny_arrays


def write_people(folder, names):
    arrays = tiny_arrays(seed=1)
    for name, label in zip(names, (3, 4), strict=True):
        (folder / name).mkdir(parents=True)
        for number, image in enumerate(arrays["x_test"][arrays["y_test"] == label], 1):
            Image.fromarray(image).save(folder / name / f"{name}_{number:04}.png")
    return folder


def test_the_owners_command_prints_a_finished_runs_result(tiny_run, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", tiny_run.command("--config.model.tied", "--config.seed", "0"))
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("experiments.main", run_name="__main__")
    summary = capsys.readouterr().out
    assert f"{tiny_run.result()['test_error']:.2%} of 21 images" in summary
    assert str(tiny_run.folder.model_file) in summary
    assert f"multiverse-jax evaluate {tiny_run.folder.path}" in summary


def test_evaluate_repeats_the_runs_test_error(tiny_run, printed):
    result, data = tiny_run.result(), f"--data={tiny_run.data_file}"
    assert printed(*tiny_run.command()) == result | {"workdir": str(tiny_run.folder.path)}
    for model in ([tiny_run.folder.path, "--data="], [tiny_run.folder.model_file, data]):
        found = printed("evaluate", *model)
        assert (found["error"], found["examples"]) == (result["test_error"], 21)
    one_path = printed("evaluate", tiny_run.folder.path, "--copies=stack=1,head=0")
    assert one_path["error"] == result["path_errors"][2]


def test_verify_repeats_the_runs_transfer_accuracy(tiny_run, printed):
    found = printed("verify", tiny_run.folder.path, f"--data={tiny_run.data_file}")
    assert found == {name: tiny_run.result()[f"transfer_{name}"] for name in found}


def test_verify_refuses_training_images_under_other_names(tiny_run, tmp_path, capsys):
    trained = dict(np.load(tiny_run.data_file))
    np.savez(
        tmp_path / "renamed.npz",
        x_train=trained["x_train"][:40],
        y_train=trained["y_train"][:40],
        class_names=["x", "y"],
    )
    assert main(["verify", str(tiny_run.folder.path), f"--data={tmp_path / 'renamed.npz'}"]) == 2
    assert "also training images" in capsys.readouterr().err


def test_verify_takes_a_folder_and_a_pairs_file(tiny_run, printed, tmp_path):
    people = write_people(tmp_path / "people", ["Ann", "Bob"])
    (tmp_path / "pairs.txt").write_text(
        "2\t1\nAnn\t1\t2\nAnn\t1\tBob\t1\nBob\t2\t3\nAnn\t3\tBob\t4\n"
    )
    model = tiny_run.folder.model_file
    found = printed("verify", model, f"--data={people}", f"--pairs={tmp_path / 'pairs.txt'}")

    ann, bob = (mv.load(model).embed(sorted(people.glob(f"{n}/*"))) for n in ("Ann", "Bob"))
    pairs = [(ann[0], ann[1]), (ann[0], bob[0]), (bob[1], bob[2]), (ann[2], bob[3])]
    scores = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs]
    expected = mv.pair_accuracy(scores, [1, 0, 1, 0], [0, 0, 1, 1])
    assert (found["pairs"], found["accuracy"]) == (4, expected.accuracy)
    assert found["threshold"] == pytest.approx(expected.threshold, abs=1e-5)


def test_verify_refuses_classes_that_were_trained_on(tiny_run, tmp_path, capsys):
    people = write_people(tmp_path / "people", ["Ann", "cat"])
    assert main(["verify", str(tiny_run.folder.path), f"--data={people}"]) == 2
    assert "trained on" in capsys.readouterr().err


def test_list_shows_recipes_and_fields(printed):
    trunks = {row["name"]: row["trunk"] for row in printed("list")}
    assert (trunks["svhn_tied"], trunks["casia_multiverse"]) == ("recursive", "scratch")
    fields = {row["field"]: row["value"] for row in printed("list", "--fields=svhn_untied")}
    assert fields["model.tied"] is False


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required: command"),
        (["train"], "--config"),
        (["train", "--config=digits", "stray"], "stray"),
        (["train", "--config=digits", "--config.model.layres=2"], "model.layers"),
        (["train", "--config=digits", "--config.model.layers"], "whole number"),
        (["train", "--config=digits", "--hosts=2"], "--coordinator"),
        (["train", "--config=custom"], "--config.data.path"),
        (["evaluate", "nowhere"], "nowhere: No such file"),
        (["evaluate", "~nobody-at-all"], "No such file"),
        (["train", "--config=digits", "--workdir=" + "x" * 300], "name too long"),
        (["train", "--config=digits", "--cpu-devices=0"], "from 1 to 256"),
        (["evaluate", "nowhere", "--copies=a=b"], "--copies"),
    ],
)
def test_a_mistake_is_a_short_message_and_status_2(words, message, capsys):
    assert main(words) == 2
    out, error = capsys.readouterr()
    assert message in error
    assert len(error.splitlines()) <= 2
    assert not out
