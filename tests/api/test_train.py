import json
import shutil
import subprocess
import sys

import chex
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.training import loop
from multiverse_jax.training import run as running
from tests.tiny import at_step, tiny_arrays


@pytest.fixture
def finished(tiny_run, new_run):
    shutil.copytree(tiny_run.folder.path, new_run.folder.path)
    return new_run


def test_result_describes_the_saved_model(tiny_run):
    result, model, arrays = tiny_run.result(), mv.load(tiny_run.folder.path), tiny_arrays()
    source = arrays["y_test"] < 3
    wrong = model.predict(arrays["x_test"][source]).argmax(1) != arrays["y_test"][source]

    assert model.class_names == ("ant", "bee", "cat")
    assert (result["test_examples"], result["test_error"]) == (21, wrong.mean())
    stem, stack, embedding, head = 27 * 4 + 4, 36 * 4 + 4, 64 * 6 + 6, 6 * 3 + 3
    assert result["num_params"] == stem + stack + embedding + head
    assert (result["format_version"], result["steps"], len(result["path_errors"])) == (2, 24, 4)
    assert result["complexity_factor"]["layers"] == 4
    assert 0.5 < result["transfer_all_pairs_accuracy"] <= 1
    assert {"transfer_accuracy", "transfer_joint_bayesian_accuracy", "effective_rank"} < set(result)
    assert (tiny_run.folder.path / "report.html").exists()
    with np.load(tiny_run.folder.evaluation_file) as saved:
        assert set(saved["mistake_rows"]) == set(np.flatnonzero(wrong))


def test_the_weights_are_those_of_the_best_validation(new_run, monkeypatch):
    seen = []

    def best_at_second_epoch(model, split):
        seen.append(model.params)
        return {"validation_error": 0.1 if len(seen) == 2 else 0.2, "validation_loss": 1.0}

    monkeypatch.setattr(loop._Loop, "_compile_validation", lambda self: None)
    monkeypatch.setattr(loop, "_validation_figures", best_at_second_epoch)
    chex.assert_trees_all_equal(new_run.train({"train.calibrate": False}).params, seen[1])
    assert (len(seen), new_run.result()["best_step"]) == (4, 12)


def test_tensorboard_gets_every_logged_figure(tiny_run):
    from tensorboardX.proto.event_pb2 import Event

    (file,) = tiny_run.folder.tensorboard.glob("events.out.tfevents.*")
    content, logged = file.read_bytes(), {}
    while content:  # A record is a length, a checksum, the event and another checksum.
        length = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        logged |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    records = tiny_run.folder.read_metrics()
    expected = {(r["step"], tag): v for r in records for tag, v in r.items() if tag != "step"}
    assert logged == pytest.approx(expected)
    assert {"penalty", "mean_abs_cosine", "path_agreement"} < {tag for _, tag in logged}


def test_a_finished_run_is_loaded_whatever_its_paths_and_intervals(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "fit", None)
    shutil.rmtree(finished.folder.checkpoints)
    moved, before = shutil.copy(finished.data_file, tmp_path / "moved.npz"), finished.contents()
    model = finished.train({"data.path": moved, "train.log_every": 1, "train.checkpoint_every": 2})
    assert model.class_names == ("ant", "bee", "cat")
    assert finished.contents() == before


def test_a_lost_model_file_is_written_again(tiny_run, finished):
    finished.folder.model_file.write_bytes(b"lost")
    finished.train()
    finished.assert_same_as(tiny_run)


def test_a_changed_config_or_changed_data_is_refused_and_shown(finished, tmp_path):
    before, arrays = finished.contents(), tiny_arrays()
    with pytest.raises(mv.UserError, match=r"model\.layers was 2, now 4; seed was 0, now 1"):
        finished.train({"seed": 1, "model.layers": 4})
    arrays["x_train"][0, 0, 0, 0] += 1
    np.savez(tmp_path / "edited.npz", **arrays)
    with pytest.raises(mv.UserError, match="images or labels differ"):
        finished.train({"data.path": tmp_path / "edited.npz"})
    assert finished.contents() == before


def test_a_folder_of_other_files_or_of_a_newer_release_is_refused(finished):
    record = json.loads(finished.folder.identity_file.read_text())
    finished.folder.identity_file.write_text(json.dumps(record | {"format_version": 3}))
    with pytest.raises(mv.UserError, match="Upgrade"):
        finished.train()
    finished.folder.identity_file.unlink()
    with pytest.raises(mv.UserError, match=r"would overwrite its config\.json"):
        finished.train()


@pytest.mark.slow
def test_a_second_process_in_the_folder_is_refused(tiny_run, new_run, monkeypatch):
    outcome = []

    def intrude():
        process = new_run.start("--cpu-devices=2")
        outcome.extend([process.communicate(timeout=240)[1], process.returncode])

    at_step(monkeypatch, 7, intrude)
    new_run.train()
    assert "Another process is training" in outcome[0]
    assert outcome[1] == 2
    new_run.assert_same_as(tiny_run)


def test_arrays_in_memory_without_validation_or_workdir(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    settings = {"data.validation_fraction": 0, "model.maps": 8, "train.epochs": 20}
    settings["train.convolution"] = "reference"
    config = mv.load_config("digits", settings | {"multiverse.copies": 2, "multiverse.penalty": 0})
    arrays = tiny_arrays()

    model = mv.train(config, data=arrays)

    (folder,) = (tmp_path / "runs").glob("digits-????????")
    result = json.loads((folder / "result.json").read_text())
    assert (result["validation_error"], result["best_step"]) == (None, result["steps"])
    assert np.mean(model.predict(arrays["x_test"]).argmax(1) == arrays["y_test"]) > 0.9
    assert "Raise multiverse.penalty" in caplog.text
    assert config.data.name == "digits"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.batch_size": 49}, "only 48 training images"),
        ({"model.pool_size": 9, "data.image_size": 8}, "at least 9×9"),
        ({"augment.shift": 8}, "out of view"),
        ({"multiverse.copies": 7, "multiverse.at": "head"}, "1 to 6 orthogonal copies"),
        ({"model.maps": 500_000, "multiverse.copies": 1}, "This model would take"),
        ({"data.path": "absent.npz"}, "absent.npz"),
    ],
)
def test_impossible_runs_are_refused_before_anything_is_written(new_run, overrides, message):
    with pytest.raises(mv.UserError, match=message):
        new_run.train(overrides)
    assert not new_run.folder.path.exists()


def test_a_step_too_large_for_memory_is_refused(new_run, monkeypatch):
    monkeypatch.setattr("multiverse_jax.training.capacity.device_bytes", lambda mesh: 50_000)
    with pytest.raises(mv.UserError, match=r"A training step would take.*train\.batch_size"):
        new_run.train({"train.batch_size": 48, "train.convolution": "reference"})


@pytest.mark.slow
def test_importing_loads_no_heavy_library_and_changes_no_setting():
    code = (
        "import sys, jax; before = dict(jax.config.values); from multiverse_jax import *\n"
        "assert {name: jax.config.values[name] for name in before} == before\n"
        "assert list('a') == ['a']\n"
        "heavy = {'tensorflow_datasets', 'grain', 'tensorboardX', 'sklearn', 'orbax'}\n"
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_data_may_be_a_path(tiny_run, finished):
    config = mv.load_config(finished.folder.config_file, {"data.name": "digits", "data.path": ""})
    model = mv.train(config, finished.folder.path, data=tiny_run.data_file)
    assert model.result == tiny_run.result()
    with pytest.raises(mv.UserError, match="A path is needed here, and not Model"):
        mv.report(model)
