import json
import os
import signal
import subprocess
import sys
import time
import types

import filelock
import numpy as np
import psutil
import pytest

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.storage import write_json
from multiverse_jax.sweeps import local, slurm
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.report import write_results
from multiverse_jax.sweeps.request import Request, StoredTrials
from tests.sweeps.executors import read_results, train_here

NO_SIGNALS = ("SIGUSR2", "SIGPIPE", "SIGHUP")
NO_CALLS = ("sched_setaffinity", "sched_getaffinity", "setpgid")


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


@pytest.mark.slow
def test_a_killed_sweep_is_resumed_and_extended_without_retraining(folder, command, monkeypatch):
    words = [*command, "--vary=seed=0,1", "--workers=1"]
    parent = subprocess.Popen([sys.executable, "-m", "multiverse_jax", *words])
    wait_until(lambda: len(list(folder.path.glob("logs/*"))) == 2)
    orphans = psutil.Process(parent.pid).children()
    parent.kill()
    parent.wait()
    wait_until(lambda: not any(map(is_alive, orphans)))
    assert [trial.status for trial in folder.trials()] == ["finished", "unfinished"]
    trained = train_here(monkeypatch)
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


@pytest.fixture
def as_on_windows(tmp_path, monkeypatch):
    """For this process and its workers, which find `sitecustomize` on its search path."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        f"""
import os, signal
for module, names in ((signal, {NO_SIGNALS}), (os, {NO_CALLS})):
    for name in names:
        delattr(module, name)
os.kill = lambda *_: os._exit(1)
os.process_cpu_count = os.cpu_count
print("As on Windows.", flush=True)
"""
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    # From Python 3.13 on, Linux's own version of this calls `sched_getaffinity`.
    monkeypatch.setattr(os, "process_cpu_count", os.cpu_count, raising=False)
    for module, names in ((signal, NO_SIGNALS), (os, NO_CALLS)):
        for name in names:
            monkeypatch.delattr(module, name)


@pytest.mark.slow
@pytest.mark.usefixtures("as_on_windows")
def test_when_time_is_up_the_trial_saves_and_the_sweep_succeeds(folder, command, monkeypatch):
    # The clock jumps past the deadline once the first trial has logged a step.
    clock = types.SimpleNamespace(
        sleep=time.sleep,
        monotonic=lambda: 1e6 * any(f.stat().st_size for f in folder.path.glob("*/*/metrics.*")),
    )
    for module in ("api.sweeping", "sweeps.local"):
        monkeypatch.setattr(f"multiverse_jax.{module}.time", clock)
    long = ["--config.train.steps=100000000", "--config.train.checkpoint_every=100000000"]
    assert main([*command, *long, "--vary=seed=0,1", "--workers=1", "--minutes=5"]) == 0
    first, second = folder.trials()
    assert first.status == second.status == "unfinished"
    assert list(first.folder.checkpoints.iterdir())
    assert not second.folder.path.exists()
    assert folder.log_file(first.name).read_text().startswith("As on Windows.")


@pytest.mark.slow
def test_a_preempted_job_saves_and_resumes(config_file, folder):
    request = Request(StoredTrials(SweepFolder("absent")))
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
    monkeypatch.setattr("multiverse_jax.sweeps.estimate._SECONDS_OF_TIMING", 0.01)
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
        (["--vary=seed=0", "--workers=0"], "workers must be a whole number from 1"),
        (["--vary=seed=0", "--minutes=5", "--slurm"], "timeout_min"),
        (["--vary=model.layres=1,2"], "model.layers"),
        (["--vary=train.batch_size=8,800"], "In the trial with train.batch_size=800"),
        (["--vary=multiverse.at=(stem,head),(head,tail)"], "names 'tail'"),
    ],
)
def test_one_bad_trial_is_refused_before_any_runs(folder, command, capsys, flags, message):
    assert main([*command, *flags]) == 2
    assert message in capsys.readouterr().err
    assert not folder.path.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": dict.fromkeys("abcd", range(1000))}, "1,000,000,000,000 trials"),
        ({"vary": {"seed": 3}}, "a list of values for seed"),
        ({"vary": {"seed": "012"}}, "a list of values for seed"),
        ({"vary": {"seed": []}}, "a list of values for seed"),
        ({"vary": ["seed=0,1"]}, "must be a dict"),
        ({"study": "grid", "scale": "huge"}, "one of laptop, workstation, paper"),
        ({"study": "grid", "slurm": True}, "dict of submitit's options"),
    ],
)
def test_bad_arguments_are_refused_at_once(folder, arguments, message):
    with pytest.raises(mv.UserError, match=message):
        mv.sweep("digits", folder.path, **arguments)
    assert not folder.path.exists()


def test_python_gets_the_rows_of_the_table_and_the_logs_of_failures(
    config_file, folder, command, monkeypatch, capsys
):
    def finish_the_first(folder, names, **options):
        result = {"validation_error": 0.25, "num_params": 1, "data_digest": ""}
        write_json(folder.trials()[0].folder.result_file, result)
        return iter(names)

    monkeypatch.setattr("multiverse_jax.api.sweeping.run_locally", finish_the_first)
    monkeypatch.setattr("multiverse_jax.api.sweeping.write_sweep_report", str)
    rows = mv.sweep(config_file, folder.path, {"model.layers": np.arange(1, 3)})
    as_text = [{name: "" if v is None else str(v) for name, v in row.items()} for row in rows]
    assert as_text == read_results(folder)
    assert [row["model.layers"] for row in rows] == [1, 2]
    assert rows.best == [{"validation_error": 0.25, "model.layers": 1}]
    assert rows.failed == [str(folder.log_file(folder.trials()[1].name))]
    assert main([*command, "--vary=model.layers=1,2", "--json"]) == 2
    assert json.loads(capsys.readouterr().out) == rows.summary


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

    monkeypatch.setattr("multiverse_jax.api.sweeping.run_locally", make_up)
    monkeypatch.setattr("multiverse_jax.api.sweeping.write_sweep_report", str)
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
        write_results(folder)
    first, second = read_results(folder)
    assert (first["trial"], first["data.path"]) == ("trials/12e45678", '/a,"b"/ü')
    assert (first["data.target_classes"], second["data.path"]) == ("[1 100]", "/c\nd")


def test_each_gpu_or_core_gets_one_trial(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in local.slots("gpu", 2, 0, 9)] == ["2", "5"]
    monkeypatch.setattr(local, "usable_cores", lambda: 4)
    for workers, trials, threads in [(8, 9, "1111"), (8, 2, "22"), (3, 9, "211")]:
        expected = [{"PJRT_NPROC": count, "OMP_NUM_THREADS": count} for count in threads]
        assert local.slots("cpu", 1, workers, trials) == expected


@pytest.mark.parametrize(
    ("given", "workers", "trials", "expected"),
    [
        ({}, 3, 9, [("2", "0.3750"), ("5", None), ("2", "0.3750")]),
        ({}, 8, 2, [("2", None), ("5", None)]),
        ({}, 1, 9, [("2", None)]),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, 4, 9, [("2", "0.2500"), ("5", "0.2500")] * 2),
    ],
)
def test_trials_on_one_gpu_share_its_memory(monkeypatch, given, workers, trials, expected):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "2,5", **given})
    variable = next(iter(given), "XLA_CLIENT_MEM_FRACTION")
    slots = local.slots("gpu", 2, workers, trials)
    assert [
        (slot.pop("CUDA_VISIBLE_DEVICES"), slot.pop(variable, None)) for slot in slots
    ] == expected
    assert not any(slots)


@pytest.mark.slow
def test_choosing_and_costing_trials_leaves_the_accelerator_to_them():
    code = """
import multiverse_jax as mv
from multiverse_jax.exporting.estimating import deployment_costs
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.request import Request, StoredTrials
trials = [{}, {"multiverse.copies": 2}, {"finetune.model": "svhn_compact"}]
request = Request(StoredTrials(SweepFolder("absent")))
print(len(request.add(mv.load_config("custom", {"data.name": "digits"}), trials)))
for setup in request.setups.values():
    deployment_costs(setup.config, setup.dataset.preprocessing, setup.dataset.class_names)
"""
    unusable = os.environ | {"JAX_PLATFORMS": "none"}
    assert subprocess.check_output([sys.executable, "-c", code], env=unusable).strip() == b"3"
