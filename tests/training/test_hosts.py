"""Two processes on loopback, with one CPU device each."""

import json
import socket

import pytest

DIE_AT_STEP_16 = """
import os, signal
from multiverse_jax.training.progress import Progress
count = Progress.count
def dying(self, metrics):
    os.kill(os.getpid(), signal.SIGKILL) if self.step == 16 else count(self, metrics)
Progress.count = dying
"""


def run_job(run, second_prelude=""):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [f"--coordinator={address}", "--hosts=2", "--cpu-devices=1", "--json"]
    processes = [
        run.start(*flags, "--host-index=0"),
        run.start(*flags, "--host-index=1", prelude=second_prelude),
    ]
    try:
        return [(*process.communicate(timeout=240), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_when_one_host_is_killed_the_other_exits_and_the_job_resumes(tiny_run, new_run):
    (_, message, survivor), (_, _, victim) = run_job(new_run, DIE_AT_STEP_16)
    assert (survivor, victim) == (2, -9)
    assert "another host" in message
    assert "Traceback" not in message

    (summary, log, first), (silence, _, second) = run_job(new_run)

    assert (first, second) == (0, 0)
    assert "Resuming from step 15" in log
    assert json.loads(summary)["host_count"] == 2
    assert not silence
    assert new_run.losses() == pytest.approx(tiny_run.losses(), abs=1e-4)
