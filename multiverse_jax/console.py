"""How a process of our own talks: notes and errors on standard error, and an exit status."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from tqdm import tqdm

from multiverse_jax.errors import Interrupted, UserError

# What a shell reports for SIGPIPE, a name that Windows lacks.
_BROKEN_PIPE_STATUS = 141


def exit_status(work: Callable[[], object]) -> int:
    """Does `work` with its notes on standard error, and turns what it raises into a status."""
    with notes_on_stderr():
        try:
            work()
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        except Interrupted as interrupt:
            print(interrupt, file=sys.stderr)
            return 128 + interrupt.signal_number
        except BrokenPipeError:  # As when the output goes through `head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE_STATUS
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            return 128 + signal.SIGINT
    return 0


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class _Forgiving:
    """A stream whose reader may go away, as `tee` does on Ctrl-C, without that stopping a save."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextlib.contextmanager
def notes_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("multiverse_jax"), _AboveProgressBar()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # Some libraries give the root logger a handler, which would repeat every note.
    logger.propagate = False
    try:
        with contextlib.redirect_stderr(cast(TextIO, _Forgiving(sys.stderr))):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
