"""Joining and leaving a job of several hosts."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator

import jax

from multiverse_jax.errors import UserError

_SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--distributed", action="store_true", help="find the others as on Slurm or a TPU pod"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or: the address of host 0,")
    group.add_argument("--hosts", type=int, metavar="N", help="the number of hosts,")
    group.add_argument("--host-index", type=int, metavar="I", help="and this one's, from 0")


@contextlib.contextmanager
def joined(arguments: argparse.Namespace) -> Iterator[None]:
    """Runs the block as one host of a job, if the flags describe one."""
    _initialize(arguments)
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


def leave_at_once(status: int) -> None:
    """A normal exit waits for the other hosts, which may be dead or waiting for this one."""
    if jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)


def _initialize(arguments: argparse.Namespace) -> None:
    address, count, index = arguments.coordinator, arguments.hosts, arguments.host_index
    timeout = _SECONDS_UNTIL_A_SILENT_HOST_IS_DEAD
    if (address, count, index) != (None, None, None):
        if None in (address, count, index) or not 0 <= index < count or ":" not in address:
            raise UserError(
                "Give all of --coordinator=HOST:PORT, --hosts=N and --host-index=I, with I below N."
            )
        jax.distributed.initialize(
            address,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=timeout,
        )
    elif arguments.distributed:
        try:
            jax.distributed.initialize(heartbeat_timeout_seconds=timeout)
        except ValueError as error:
            raise UserError(
                "No cluster was found. Give --coordinator, --hosts and --host-index instead."
            ) from error
