"""How a process of our own talks: notes on standard error, results on standard output, a status."""

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from multiverse_jax.errors import Interrupted, UserError
from multiverse_jax.stopping import Stopped, stopping_at_once

# What a shell reports for SIGPIPE, a name that Windows lacks.
_BROKEN_PIPE_STATUS = 141


def exit_status(work: Callable[[], object], whole_process: bool = False) -> int:
    """Does `work` with its notes on standard error, and turns what it raises into a status.

    If `work` is all that the process does, a signal with nothing to save ends the process here.
    """
    with _notes_on_stderr():
        try:
            with stopping_at_once(), _results_on_stdout():
                work()
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        except BrokenPipeError:  # As when the output goes through `head`.
            return _BROKEN_PIPE_STATUS
        except Interrupted as saved:
            print(saved, file=sys.stderr)
            return 128 + saved.signal_number
        except KeyboardInterrupt as stop:
            print("Stopped.", file=sys.stderr)
            status = 128 + (stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT)
            if whole_process:
                # XLA may still be compiling in a thread, and crashes if Python shuts down under it.
                os._exit(status)
            return status
    return 0


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class _Stream:
    """One that fails is replaced by the null device, or Python would fail again as it exits."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        self._try(self._stream.write, text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            self._failed(error)

    def _failed(self, error: OSError) -> None:
        raise NotImplementedError


class _Results(_Stream):
    def _failed(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            raise error
        raise UserError(f"Cannot write to standard output: {error.strerror}.") from error


class _Notes(_Stream):
    """Their reader may go away, as `tee` does on Ctrl-C, without that stopping a save."""

    def _failed(self, error: OSError) -> None:
        pass

    def write(self, text: str) -> None:
        super().write(text)
        self.flush()


@contextlib.contextmanager
def _results_on_stdout() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would pick a code page for a pipe. A file name that is not valid text goes out as
        # the bytes that it came as.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with contextlib.redirect_stdout(cast(TextIO, _Results(sys.stdout))):
        try:
            yield
        finally:
            sys.stdout.flush()


@contextlib.contextmanager
def _notes_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("multiverse_jax"), _AboveProgressBar()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # Some libraries give the root logger a handler, which would repeat every note.
    logger.propagate = False
    try:
        with contextlib.redirect_stderr(cast(TextIO, _Notes(sys.stderr))):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
