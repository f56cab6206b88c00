"""The flags of a job of several hosts."""

import argparse
import contextlib
import os
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--distributed", action="store_true", help="find the others as on Slurm or a TPU pod"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or: the address of host 0,")
    group.add_argument("--hosts", type=int, metavar="N", help="the number of hosts,")
    group.add_argument("--host-index", type=int, metavar="I", help="and this one's, from 0")


def joined(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Runs the block as one host of a job, if the flags describe one."""
    from multiverse_jax.training import cluster

    return cluster.joined(
        arguments.coordinator, arguments.hosts, arguments.host_index, arguments.distributed
    )


def leave_at_once(status: int) -> None:
    """A normal exit waits for the other hosts, which may be dead or waiting for this one."""
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
