"""Making sure that Ctrl-C stops a command, wherever it lands."""

import _thread
import contextlib
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any


class _Interrupt(KeyboardInterrupt):
    """Unlike its base, it can be watched through a weak reference."""


@contextlib.contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Python raises KeyboardInterrupt in whatever code is running, and some of that loses it.

    An import may turn it into another error, or abort in compiled code, so there the process exits
    on the spot: every file is written whole or not at all. A finaliser or a garbage-collection
    callback drops it, so one that is freed before it has arrived here is raised again.
    """
    # A process that was started to ignore Ctrl-C goes on ignoring it.
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    active, report_unraisable = True, sys.unraisablehook

    def again() -> None:
        if active:
            _thread.interrupt_main()

    def watched() -> _Interrupt:
        interrupt = _Interrupt()
        # By another thread, or it would be raised inside this finaliser and dropped again.
        weakref.finalize(interrupt, threading.Timer(0.05, again).start).atexit = False
        return interrupt

    def on_interrupt(number: int, frame: FrameType | None) -> None:
        if any(
            "importlib._bootstrap" in f.f_code.co_filename for f, _ in traceback.walk_stack(frame)
        ):
            os.write(2, b"Stopped.\n")
            os._exit(128 + number)
        raise watched()

    def on_unraisable(unraisable: Any) -> None:
        if not isinstance(unraisable.exc_value, _Interrupt):
            report_unraisable(unraisable)

    signal.signal(signal.SIGINT, on_interrupt)
    sys.unraisablehook = on_unraisable
    try:
        yield
    finally:
        active, sys.unraisablehook = False, report_unraisable
        signal.signal(signal.SIGINT, signal.default_int_handler)
