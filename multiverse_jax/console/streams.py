"""Notes on standard error and results on standard output, either of which can fail."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from multiverse_jax.errors import UserError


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
def results_on_stdout() -> Iterator[None]:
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
def notes_on_stderr() -> Iterator[None]:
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
