import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from multiverse_jax.console import exit_status
from multiverse_jax.stopping import StopRequest
from multiverse_jax.storage import replacing


def wait_for_it():
    for _ in range(3000):
        time.sleep(0.01)


either_signal = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])


@either_signal
def test_a_signal_leaves_no_half_written_file(tmp_path, capsys, number):
    def write():
        with replacing(tmp_path / "embeddings.npz"):
            signal.raise_signal(number)
            wait_for_it()

    handler = signal.getsignal(number)
    assert exit_status(write) == 128 + number
    assert capsys.readouterr().err == "Stopped.\n"
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(number) == handler


def test_a_run_notes_the_first_ctrl_c_and_stops_at_the_second():
    with StopRequest() as stop:
        signal.raise_signal(signal.SIGINT)
        assert stop.signal_number == signal.SIGINT
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_an_ignored_signal_stays_ignored():
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert exit_status(lambda: signal.raise_signal(signal.SIGINT)) == 0
    finally:
        signal.signal(signal.SIGINT, previous)


@either_signal
def test_a_signal_in_a_finaliser_is_not_lost(capsys, number):
    class Garbage:
        def __del__(self):
            signal.raise_signal(number)

    assert exit_status(lambda: (Garbage() and None, wait_for_it())) == 128 + number
    assert capsys.readouterr().err == "Stopped.\n"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_in_an_import_that_would_hide_it_stops_the_process(tmp_path):
    (tmp_path / "hides.py").write_text(
        "import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept BaseException as e: k = e"
    )
    code = (
        f"import sys; sys.path.append({str(tmp_path)!r})\n"
        "from multiverse_jax.console import exit_status\n"
        "sys.exit(exit_status(lambda: __import__('hides')))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Stopped.\n")


@pytest.mark.parametrize(
    "setup",
    [
        # While the commands are imported.
        "sys.addaudithook(lambda e, a: e == 'import' and a[0] == 'argparse' and ctrl_c())",
        # As while XLA compiles in a thread, when a normal exit ends in a segmentation fault.
        "import multiverse_jax as mv; mv.list = ctrl_c; atexit.register(os.abort)",
    ],
)
def test_ctrl_c_ends_the_program_quietly(setup):
    code = (
        "import atexit, os, runpy, signal, sys; sys.argv[1:] = ['list']\n"
        "def ctrl_c(*_): signal.raise_signal(signal.SIGINT)\n"
        f"{setup}\n"
        "runpy.run_module('multiverse_jax', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Stopped.\n")


def test_a_closed_pipe_needs_no_sigpipe(monkeypatch):
    def closed():
        raise BrokenPipeError

    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    assert exit_status(closed) == 141


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("lines", [1, 100_000])
def test_a_full_standard_output_is_one_line(lines):
    code = (
        "import sys; from multiverse_jax.console import exit_status\n"
        f"sys.exit(exit_status(lambda: print('row\\n' * {lines})))"
    )
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-c", code], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr == b"Error: Cannot write to standard output: No space left on device.\n"
