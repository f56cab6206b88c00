"""Joining a job of several hosts, and keeping them in step. On one host these cost nothing."""

import contextlib
import ipaddress
import os
import pickle
import re
import socket
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from multiverse_jax.errors import UserError, explain_os_errors

T = TypeVar("T")
_SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD = 60
_SETTINGS_FOR_SEVERAL_HOSTS = {
    # JAX 0.12 matches the messages of CPU hosts by a fingerprint of their programs, which covers
    # file names and line numbers. Hosts may reach a program by different paths.
    "jax_traceback_in_locations_limit": 0,
    # GPU hosts share the work of tuning a program. Only host 0 writes the cache, so after a restart
    # it alone might find the program there, and never do its share.
    "jax_enable_compilation_cache": False,
}


def is_primary() -> bool:
    """Whether this is the host that reads and writes the run folder."""
    return jax.process_index() == 0


@contextlib.contextmanager
def compiling_alike() -> Iterator[None]:
    """Makes several hosts all compile the same programs, or they would wait for each other."""
    if not jax.distributed.is_initialized():
        yield
        return
    before = {name: jax.config.values[name] for name in _SETTINGS_FOR_SEVERAL_HOSTS}
    _configure(_SETTINGS_FOR_SEVERAL_HOSTS)
    try:
        yield
    finally:
        _configure(before)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX remembers whether it uses the cache.


def on_primary(work: Callable[[], T]) -> T:
    """Runs `work` on the primary host, and gives all hosts its result or its `UserError`."""
    if jax.process_count() == 1:
        return work()
    message = b""
    if is_primary():
        try:
            message = pickle.dumps(work())
        except UserError as error:
            message = pickle.dumps(error)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    content = np.frombuffer(message.ljust(length, b"\0"), np.uint8)
    # The sender is another process of this same job; nothing pickled is ever stored.
    outcome = pickle.loads(multihost_utils.broadcast_one_to_all(content).astype(np.uint8).tobytes())
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def largest(value: int) -> int:
    """The largest of all hosts' values."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


@contextlib.contextmanager
def joined(
    coordinator: str | None, hosts: int | None, host_index: int | None, distributed: bool = False
) -> Iterator[None]:
    """Runs the block as one host of the job described or, if `distributed`, of one JAX finds."""
    if (coordinator, hosts, host_index) != (None, None, None):
        _join_described(coordinator or "", hosts or 0, host_index)
    elif distributed:
        _join_found()
    if not jax.distributed.is_initialized():
        yield
        return
    # Gloo announces its connections on standard output, which is for results.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(library in str(error) for library in ("Gloo", "NCCL")):
            raise
        raise UserError(
            "Lost contact with another host. Start all hosts again to resume the run."
        ) from error
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _join_described(coordinator: str, hosts: int, index: int | None) -> None:
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16 and index in range(hosts)):
        raise UserError(
            "Give all of --coordinator=HOST:PORT, --hosts=N and --host-index=I, with I below N."
        )
    listens = index == 0 and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ
    jax.distributed.initialize(
        coordinator,
        hosts,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"{_listening_host(host)}:{port}" if listens else None,
        heartbeat_timeout_seconds=_SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD,
    )


def _listening_host(host: str) -> str:
    """The coordinator asks for no password, so it listens no more widely than it has to.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, which no other host can reach.
    """
    if re.fullmatch(r"localhost|[\d.]+|\[.*\]", host, re.IGNORECASE):
        return host
    with explain_os_errors(f"find the coordinator {host}", "Check --coordinator."):
        addresses = [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
    return "[::]" if any(address.is_loopback for address in addresses) else host


def _join_found() -> None:
    # Given no list, JAX leaves each of Slurm's tasks one GPU. An empty list hides none.
    all_gpus = _only_slurm_task_on_its_host() and "JAX_LOCAL_DEVICE_IDS" not in os.environ
    try:
        jax.distributed.initialize(
            local_device_ids=[] if all_gpus else None,
            heartbeat_timeout_seconds=_SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD,
        )
    except ValueError as error:
        raise UserError(
            "No cluster was found. Give --coordinator, --hosts and --host-index instead."
        ) from error


def _only_slurm_task_on_its_host() -> bool:
    tasks, hosts = os.environ.get("SLURM_NTASKS"), os.environ.get("SLURM_STEP_NUM_NODES")
    # Under `mpirun`, Slurm's one task on a host is the daemon that starts the processes.
    return tasks is not None and tasks == hosts and "OMPI_COMM_WORLD_SIZE" not in os.environ
