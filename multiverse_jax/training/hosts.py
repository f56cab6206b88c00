"""Keeping several hosts in step. On one host these cost nothing."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from multiverse_jax.errors import UserError

T = TypeVar("T")


def is_primary() -> bool:
    """Whether this is the host that reads and writes the run folder."""
    return jax.process_index() == 0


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
