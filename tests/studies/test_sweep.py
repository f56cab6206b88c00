import csv
import json
import os
import signal
import subprocess
import sys
import time
import types

import filelock
import psutil
import pytest

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.storage import write_json
from multiverse_jax.studies import local, slurm
from multiverse_jax.studies.request import Request, product
from multiverse_jax.sweeps import SweepFolder


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_results(folder):
    with folder.results_file.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def folder(tmp_path):
    return SweepFolder(tmp_path / "sweep")


@pytest.fixture
def config_file(tiny_run, tmp_path):
    """The least that compiles and reports, since each trial starts from nothing."""
    settings = {
        "data.name": "custom",
        "data.path": str(tiny_run.data_file),
        "data.validation_fraction": 0,
        "model": {"maps": 2, "layers": 1, "stem_size": 1},
        "train": {"steps": 24, "batch_size": 7, "convolution": "reference"},
    }
    (tmp_path / "plain.json").write_text(json.dumps(settings))
    return tmp_path / "plain.json"


@pytest.fixture
def command(config_file, folder):
    return ["sweep", f"--config={config_file}", f"--workdir={folder.path}"]


def test_a_killed_sweep_is_resumed_and_extended_without_retraining(folder, command, monkeypatch):
    words = [*command, "--vary=seed=0,1", "--workers=1"]
    sweep = subprocess.Popen([sys.executable, "-m", "multiverse_jax", *words])
    wait_until(lambda: len(list(folder.path.glob("logs/*"))) == 2)
    orphans = psutil.Process(sweep.pid).children()
    sweep.kill()
    sweep.wait()
    wait_until(lambda: not any(map(is_alive, orphans)))
    assert [trial.status for trial in folder.trials()] == ["finished", "unfinished"]
    trained = []

    def run_here(folder, names, **options):
        for name in names:
            trained.append(name)
            main(
                [
                    "train",
                    f"--config={folder.config_file(name)}",
                    f"--workdir={folder.run_folder(name).path}",
                ]
            )
            yield name

    monkeypatch.setattr("multiverse_jax.cli.sweep.run_locally", run_here)
    for varied in ("seed=0,1,1.0", "train.weight_decay=3e4,0", "train.weight_decay=3e4"):
        assert main([*command, f"--vary={varied}"]) == 0

    trials, rows = folder.trials(), read_results(folder)
    assert trained == [trial.name for trial in trials[1:]]
    assert [(row["train.weight_decay"], row["seed"], row["status"]) for row in rows] == [
        ("0.0", "0", "finished"),
        ("0.0", "1", "finished"),
        ("30000.0", "0", "diverged"),
    ]
    assert float(rows[0]["test_error"]) == trials[0].result["test_error"]
    assert "diverged" in (folder.path / "report.html").read_text()


@pytest.mark.slow
def test_when_time_is_up_the_trial_saves_and_the_sweep_succeeds(folder, command, monkeypatch):
    # The clock jumps past the deadline once the first trial has logged a step.
    clock = types.SimpleNamespace(
        sleep=time.sleep,
        monotonic=lambda: 1e6 * any(f.stat().st_size for f in folder.path.glob("*/*/metrics.*")),
    )
    for module in ("cli.sweep", "studies.local"):
        monkeypatch.setattr(f"multiverse_jax.{module}.time", clock)
    long = ["--config.train.steps=100000000", "--config.train.checkpoint_every=100000000"]
    assert main([*command, *long, "--vary=seed=0,1", "--workers=1", "--minutes=5"]) == 0
    first, second = folder.trials()
    assert first.status == second.status == "unfinished"
    assert list(first.folder.checkpoints.iterdir())
    assert not second.folder.path.exists()


@pytest.mark.slow
def test_a_preempted_job_saves_and_resumes(config_file, folder):
    request = Request()
    (name,) = request.add(mv.load_config(config_file), [{"train.steps": 1000}])
    metrics, preempted = folder.run_folder(name).metrics_file, []
    sleep = time.sleep

    def preempt_once_training(seconds):
        if not preempted and metrics.exists() and metrics.stat().st_size:
            (submission,) = folder.path.glob("slurm/*_submitted.pkl")
            preempted.extend(psutil.Process(int(submission.name.partition("_")[0])).children())
            preempted[0].send_signal(signal.SIGUSR2)
        sleep(0.02)

    with folder.claim(request.configs, {}), pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "sleep", preempt_once_training)
        assert list(slurm.run_on_slurm(folder, [name], {}, cluster="local")) == [name]

    log = folder.log_file(name).read_text()
    assert "Stopped and saved at step" in log
    assert "Resuming from step" in log
    assert folder.status(name) == "finished"


def test_dry_run_counts_distinct_trials_and_trains_none(folder, command, capsys, monkeypatch):
    monkeypatch.setattr("multiverse_jax.studies.estimate._SECONDS_OF_TIMING", 0.01)
    words = ["--vary=multiverse.copies=1", "--vary=multiverse.penalty=0.1,0.2", "--vary=seed=0,1"]
    assert main([*command, *words, "--dry-run", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["trials"], printed["to_run"]) == (2, 2)
    assert printed["seconds"] > 0
    assert not folder.path.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Say what to sweep"),
        (["--study=grid", "--config=digits", "--vary=model.maps=8,9"], "sets model.maps itself"),
        (["--vary=seed"], "needs a value"),
        (["--vary=model.layres=1,2"], "model.layers"),
        (["--vary=train.batch_size=8,800"], "In the trial with train.batch_size=800"),
        (["--vary=multiverse.at=(stem,head),(head,tail)"], "names 'tail'"),
    ],
)
def test_one_bad_trial_is_refused_before_any_runs(folder, command, capsys, flags, message):
    assert main([*command, *flags]) == 2
    assert message in capsys.readouterr().err
    assert not folder.path.exists()


def test_a_huge_product_is_refused_at_once():
    with pytest.raises(mv.UserError, match="1,000,000,000,000 trials"):
        product(dict.fromkeys("abcd", range(1000)))


def test_a_second_sweep_in_the_folder_is_refused(folder, command, capsys):
    folder.path.mkdir()
    with filelock.FileLock(folder.path / ".lock"):
        assert main([*command, "--vary=seed=0"]) == 2
    assert "Another process is sweeping" in capsys.readouterr().err


def test_a_folder_with_the_users_own_files_is_refused(folder, command, capsys):
    folder.path.mkdir()
    folder.results_file.write_text("mine")
    assert main([*command, "--vary=seed=0"]) == 2
    assert "holds results.csv" in capsys.readouterr().err
    assert [file.read_text() for file in folder.path.iterdir()] == ["mine"]


def test_the_winner_is_a_mean_over_seeds_that_an_unused_field_does_not_split(
    folder, command, capsys, monkeypatch
):
    errors = {(1, 0): 0.02, (1, 1): 0.2, (2, 0): 0.04, (2, 1): 0.06}

    def make_up(folder, names, **options):
        for trial in folder.trials():
            error = errors[trial.values["model.layers"], trial.values["seed"]]
            result = {"validation_error": error, "num_params": 1, "data_digest": ""}
            write_json(trial.folder.result_file, result)
        return iter(names)

    monkeypatch.setattr("multiverse_jax.cli.sweep.run_locally", make_up)
    monkeypatch.setattr("multiverse_jax.studies.sweep.write_sweep_report", str)
    for seed in (0, 1):
        words = [f"--vary=seed={seed}", f"--config.multiverse.penalty={seed}"]
        assert main([*command, "--vary=model.layers=1,2", *words]) == 0
    assert "5.00% model.layers=2\n" in capsys.readouterr().out


def test_text_in_results_stays_text(folder):
    configs = {
        "12e45678": mv.make_config({"data.path": '/a,"b"/ü', "data.target_classes": (1, 100)}),
        "00000001": mv.make_config({"data.path": "/c\nd"}),
    }
    with folder.claim(configs, {}):
        folder.write_results()
    first, second = read_results(folder)
    assert (first["trial"], first["data.path"]) == ("trials/12e45678", '/a,"b"/ü')
    assert (first["data.target_classes"], second["data.path"]) == ("[1 100]", "/c\nd")


def test_each_gpu_or_core_gets_one_trial(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in local.slots("gpu", 2, 0, 9)] == ["2", "5"]
    monkeypatch.setattr(local, "usable_cores", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", None, raising=False)
    for workers, trials, cores in [(8, 9, ["0", "1", "2", "3"]), (8, 2, ["0,1", "2,3"])]:
        assert [
            slot[local.CORES_VARIABLE] for slot in local.slots("cpu", 1, workers, trials)
        ] == cores


def test_choosing_trials_leaves_the_accelerator_to_them():
    code = """
import multiverse_jax as mv
from multiverse_jax.studies.request import Request
trials = [{}, {"multiverse.copies": 2}, {"finetune.model": "svhn_compact"}]
print(len(Request().add(mv.load_config("custom", {"data.name": "digits"}), trials)))
"""
    unusable = os.environ | {"JAX_PLATFORMS": "none"}
    assert subprocess.check_output([sys.executable, "-c", code], env=unusable).strip() == b"3"
