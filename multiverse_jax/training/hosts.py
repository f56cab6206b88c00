"""Keeping several hosts in step. On one host these cost nothing."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from multiverse_jax.errors import UserError

T = TypeVar("T")


def is_primary() -> bool:
    """Whether this is the host that reads and writes the run folder."""
    return jax.process_index() == 0


@contextlib.contextmanager
def compiling_alike() -> Iterator[None]:
    """Leaves file names and line numbers out of what several hosts compile.

    JAX 0.12 matches the messages of CPU hosts by a fingerprint of their programs, which covers
    those. Hosts that reach a program by different paths would wait for each other for ever.
    """
    option = "jax_traceback_in_locations_limit"
    frames = jax.config.values[option]
    jax.config.update(option, 0 if jax.distributed.is_initialized() else frames)
    try:
        yield
    finally:
        jax.config.update(option, frames)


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
