"""Whatever stops a run, the same command finishes it as if nothing had happened."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys

import chex
import jax
import orbax.checkpoint as ocp
import pytest

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.training.checkpoints import Checkpoints
from tests.tiny import at_step, interrupt

KILL_IN_THIRD_SAVE = """
import os, signal, orbax.checkpoint as ocp
save, calls = ocp.PyTreeCheckpointHandler.save, []
def dying(*args):
    calls.append(save(*args))
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
ocp.PyTreeCheckpointHandler.save = dying
"""
# Answers as a mounted drive does, also to the C++ code under Orbax.
NO_LOCKS = """
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int file, int operation) { errno = ENOSYS; return -1; }
int fcntl(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  long argument = va_arg(rest, long);
  va_end(rest);
  if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
      command == F_OFD_SETLKW) return flock(file, 0);
  return syscall(SYS_fcntl, file, command, argument);
}
int fcntl64(int, int, ...) __attribute__((alias("fcntl")));
"""


@pytest.fixture(scope="module")
def stopped_once(tiny_run, tmp_path_factory):
    run = tiny_run.at(tmp_path_factory.mktemp("stopped") / "run")
    interrupt(run, 18)
    assert run.checkpoints() == ["15", "18"]
    return run


@pytest.fixture
def stopped(stopped_once, new_run):
    """A run stopped at step 18 of 24, which was then copied elsewhere."""
    shutil.copytree(stopped_once.folder.path, new_run.folder.path)
    return new_run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(tiny_run, new_run, monkeypatch, capsys, number):
    handler = signal.getsignal(number)
    at_step(monkeypatch, 7, lambda: os.kill(os.getpid(), number))

    assert main(new_run.command()) == 128 + number
    assert "saved at step 9" in capsys.readouterr().err
    assert signal.getsignal(number) == handler
    assert main(new_run.command()) == 0
    assert "Resuming from step 9" in capsys.readouterr().err
    new_run.assert_same_as(tiny_run)


@pytest.mark.slow
def test_sigkill_in_the_middle_of_a_save(tiny_run, new_run, caplog):
    process = new_run.start("--cpu-devices=2", prelude=KILL_IN_THIRD_SAVE)
    process.communicate(timeout=300)
    assert process.returncode == -signal.SIGKILL
    assert any(name.startswith("15.") for name in new_run.checkpoints())
    with new_run.folder.metrics_file.open("a") as metrics:
        metrics.write('{"step": 2')

    with caplog.at_level("INFO", "multiverse_jax"):
        new_run.train()

    assert "Resuming from step 10" in caplog.text
    new_run.assert_same_as(tiny_run)
    assert new_run.checkpoints() == ["20", "24"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_a_drive_without_locks(tiny_run, new_run, tmp_path, monkeypatch):
    library = tmp_path / "no_locks.so"
    build = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=NO_LOCKS.encode(), check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    new_run.start("--cpu-devices=2", prelude=KILL_IN_THIRD_SAVE).communicate(timeout=300)

    _, log = (resumed := new_run.start("--cpu-devices=2")).communicate(timeout=300)

    assert resumed.returncode == 0, log
    assert "has no file locks" in log
    assert "absl" not in log
    assert "Resuming from step 10" in log
    new_run.assert_same_as(tiny_run)


def test_a_moved_folder_resumes_from_a_relative_path(tiny_run, stopped, monkeypatch, caplog):
    monkeypatch.chdir(stopped.folder.path.parent)
    stopped.folder.path.rename("moved")
    moved = stopped.at("moved")
    with caplog.at_level("INFO", "multiverse_jax"):
        moved.train()
    assert "Resuming from step 18" in caplog.text
    moved.assert_same_as(tiny_run)


def largest_file(folder):
    return max(folder.rglob("d/*"), key=lambda path: path.stat().st_size)


def truncate(folder):
    os.truncate(largest_file(folder), 100)


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def flip_a_bit(folder):
    file = largest_file(folder)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("damage", [truncate, empty, flip_a_bit])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny_run, stopped, caplog, damage):
    damage(stopped.folder.checkpoints / "18")
    with caplog.at_level("INFO", "multiverse_jax"):
        stopped.train()
    assert "18 is damaged" in caplog.text
    assert "Resuming from step 15" in caplog.text
    stopped.assert_same_as(tiny_run)


def test_a_disk_that_fills_during_a_save(tiny_run, stopped, monkeypatch, caplog):
    limits, write = resource.getrlimit(resource.RLIMIT_FSIZE), Checkpoints._write

    def cramped(*args):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
        try:
            write(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_write", cramped)
        with pytest.raises(mv.UserError, match=r"(?s)Cannot write .*File too large.*Free some"):
            stopped.train()
    with caplog.at_level("INFO", "multiverse_jax"):
        stopped.train()
    assert "Resuming from step 18" in caplog.text
    stopped.assert_same_as(tiny_run)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_disk_that_fills_during_logging(tiny_run, stopped, monkeypatch):
    metrics = stopped.folder.metrics_file
    kept = metrics.with_name("kept")
    at_step(monkeypatch, 1, lambda: metrics.rename(kept) and metrics.symlink_to("/dev/full"))
    with pytest.raises(mv.UserError, match=r"metrics\.jsonl: No space left on device"):
        stopped.train()
    kept.replace(metrics)
    stopped.train()
    stopped.assert_same_as(tiny_run)


def test_a_streamed_run_resumes_exactly(tiny_run, stopped):
    model = stopped.train({"train.feed": "stream"})
    assert stopped.folder.read_metrics() == tiny_run.folder.read_metrics()
    chex.assert_trees_all_equal(model.params, mv.load(tiny_run.folder.path).params)


def test_a_run_resumes_on_another_number_of_devices(tiny_run, stopped, monkeypatch):
    first = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda: first)
    stopped.train()
    assert (tiny_run.result()["device_count"], stopped.result()["device_count"]) == (2, 1)
    assert stopped.losses() == pytest.approx(tiny_run.losses(), abs=1e-4)


def test_divergence_stops_with_advice_and_keeps_good_checkpoints(new_run):
    # This much decay multiplies the weights by thousands at each step.
    explosive = {"train.weight_decay": 3e4, "train.checkpoint_every": 1}
    with pytest.raises(mv.DivergedError, match=r"lower train\.learning_rate"):
        new_run.train(explosive)
    assert len(new_run.checkpoints()) == 2
    for name in new_run.checkpoints():
        saved = ocp.PyTreeCheckpointer().restore(new_run.folder.checkpoints / name)
        chex.assert_tree_all_finite(saved)
    assert not new_run.folder.model_file.exists()
    assert "NaN" not in new_run.folder.metrics_file.read_text()


def test_a_signal_that_also_closes_the_log_pipe_still_saves(new_run, monkeypatch):
    reader, writer = os.pipe()

    def interrupt_pipeline():
        os.close(reader)
        signal.raise_signal(signal.SIGINT)
        print("the progress bar", file=sys.stderr, flush=True)

    at_step(monkeypatch, 2, interrupt_pipeline)
    with os.fdopen(writer, "w") as pipe, contextlib.redirect_stderr(pipe):
        assert main(new_run.command()) == 130
    assert new_run.checkpoints() == ["4"]


@pytest.mark.parametrize(("prefer_later", "kept"), [(False, 6), (True, 18)])
def test_later_weights_are_kept_if_they_trail_only_by_chance(
    new_run, monkeypatch, prefer_later, kept
):
    # The first call only compiles.
    wrong = iter([0, 2, 5, 3, 7])
    monkeypatch.setattr(
        "multiverse_jax.training.loop._validation_figures",
        lambda *_: {"validation_error": next(wrong) / 12, "validation_loss": 1.0},
    )
    assert new_run.train({"train.prefer_later": prefer_later}).result["best_step"] == kept
