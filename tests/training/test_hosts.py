"""Joining a job, and two processes on loopback with one CPU device each."""

import json
import os
import socket
import subprocess
import sys

import jax
import pytest

from multiverse_jax.errors import UserError
from multiverse_jax.training import hosts

DIE_AT_STEP_16 = """
import os, signal
from multiverse_jax.training.checkpoints import Progress
count = Progress.count
def dying(self, metrics):
    os.kill(os.getpid(), signal.SIGKILL) if self.step == 16 else count(self, metrics)
Progress.count = dying
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def slurm_step(tasks, hosts):
    step = {"JOB_ID": 1, "NTASKS": tasks, "STEP_NUM_NODES": hosts, "PROCID": 0, "LOCALID": 0}
    return {f"SLURM_{k}": str(v) for k, v in (step | {"STEP_NODELIST": "127.0.0.1"}).items()}


@pytest.fixture
def given_to_jax(monkeypatch):
    """The options with which a job would be joined. No socket is opened."""

    def join(environment, *arguments):
        options = {}
        monkeypatch.setattr(os, "environ", environment)
        monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **o: options.update(o))
        with hosts.joined(*arguments):
            return options

    return join


@pytest.mark.parametrize(
    ("host", "resolved", "bound"),
    [
        ("node0", "127.0.1.1", "[::]"),
        ("node0", "::1", "[::]"),
        ("node0", "192.0.2.7", "node0"),
        ("localhost", "127.0.0.1", "localhost"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
        ("[::1]", "::1", "[::1]"),
    ],
)
def test_the_coordinator_listens_widely_only_for_a_loopback_alias(
    host, resolved, bound, given_to_jax, monkeypatch
):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (resolved, 0))])
    assert given_to_jax({}, f"{host}:1234", 2, 0)["coordinator_bind_address"] == f"{bound}:1234"
    chosen = {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.2:1234"}
    assert given_to_jax(chosen, f"{host}:1234", 2, 0)["coordinator_bind_address"] is None


def test_a_coordinator_with_an_unknown_name_is_refused(given_to_jax, monkeypatch):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(UserError, match="coordinator nod0: Name or service"):
        given_to_jax({}, "nod0:1234", 2, 0)


@pytest.mark.parametrize(
    "flags",
    [
        ("127.0.0.1", 2, 0),
        ("127.0.0.1:port", 2, 0),
        ("127.0.0.1:99999", 2, 0),
        (":1234", 2, 0),
        ("127.0.0.1:1234", 2, 2),
        ("127.0.0.1:1234", None, 0),
        (None, 2, 0),
    ],
)
def test_flags_that_describe_no_job_are_refused(flags, given_to_jax):
    with pytest.raises(UserError, match="--coordinator=HOST:PORT"):
        given_to_jax({}, *flags)


@pytest.mark.parametrize(
    "environment",
    [
        {},
        slurm_step(8, 2),
        slurm_step(2, 2) | {"JAX_LOCAL_DEVICE_IDS": "1"},
        slurm_step(2, 2) | {"OMPI_COMM_WORLD_SIZE": "8"},
    ],
)
def test_jax_shares_out_the_gpus_unless_slurm_has_one_task_a_host(environment, given_to_jax):
    assert given_to_jax(environment, None, None, None, True)["local_device_ids"] is None


@pytest.mark.slow
def test_under_slurm_a_hosts_only_task_sees_all_its_gpus():
    address = free_address()
    ports = {"JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_COORDINATOR_PORT": address.split(":")[1]}
    program = """
import jax
from multiverse_jax.training.hosts import joined
with joined(None, None, None, distributed=True):
    assert jax.distributed.is_initialized()
print(jax.config.values["jax_cuda_visible_devices"])
"""
    environment = os.environ | slurm_step(1, 1) | ports
    visible = subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=120)
    assert visible.strip() == b"all"


def run_job(run, second_prelude=""):
    address = free_address()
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
