"""Ctrl-C and SIGTERM, which mean the same: a command stops at once, and a run is saved first."""

import _thread
import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, Self

_SIGNALS = signal.SIGINT, signal.SIGTERM


class Stopped(KeyboardInterrupt):
    """A signal arrived when there was nothing to save."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextlib.contextmanager
def stopping_at_once() -> Iterator[None]:
    """Raises `Stopped` wherever a signal lands, so that files half written are removed."""
    report_unraisable = sys.unraisablehook

    def stop(number: int, frame: FrameType | None) -> None:
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if any("importlib._bootstrap" in file for file in files):
            # An import may turn the exception into another, or abort in compiled code.
            os.write(2, b"Stopped.\n")
            os._exit(128 + number)
        raise Stopped(number)

    def on_unraisable(unraisable: Any) -> None:
        if isinstance(stopped := unraisable.exc_value, Stopped):
            # A finaliser or a garbage-collection callback dropped it. Signal again, once past that.
            threading.Timer(0.05, _thread.interrupt_main, [stopped.signal_number]).start()
        else:
            report_unraisable(unraisable)

    sys.unraisablehook = on_unraisable
    try:
        with _handling(_SIGNALS, stop):
            yield
    finally:
        sys.unraisablehook = report_unraisable


class StopRequest(contextlib.ExitStack):
    """While entered, only notes a signal, in `signal_number`. A second Ctrl-C stops at once."""

    signal_number = 0

    def __enter__(self) -> Self:
        # A closed terminal counts only here. Elsewhere it would cancel a sweep's jobs on Slurm.
        hang_up = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []
        self.enter_context(_handling([*_SIGNALS, *hang_up], self._note))
        return self

    def _note(self, number: int, _: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise Stopped(number)
        self.signal_number = number


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """A signal that the process was started to ignore, as by nohup, stays ignored."""
    with contextlib.ExitStack() as restore:
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) != signal.SIG_IGN:
                    previous = signal.signal(number, handler)
                    restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield
