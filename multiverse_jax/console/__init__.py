"""How a process of our own talks and stops: its streams, Ctrl-C, and its exit status."""

import os
import signal
import sys
from collections.abc import Callable

from multiverse_jax.console.stopping import prompt_interrupts
from multiverse_jax.console.streams import notes_on_stderr, results_on_stdout
from multiverse_jax.errors import Interrupted, UserError

# What a shell reports for SIGPIPE, a name that Windows lacks.
_BROKEN_PIPE_STATUS = 141


def exit_status(work: Callable[[], object], whole_process: bool = False) -> int:
    """Does `work` with its notes on standard error, and turns what it raises into a status.

    If `work` is all that the process does, a Ctrl-C with nothing to save ends the process here.
    """
    with notes_on_stderr():
        try:
            with prompt_interrupts(), results_on_stdout():
                work()
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        except Interrupted as interrupt:
            print(interrupt, file=sys.stderr)
            return 128 + interrupt.signal_number
        except BrokenPipeError:  # As when the output goes through `head`.
            return _BROKEN_PIPE_STATUS
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            if whole_process:
                # XLA may still be compiling in a thread, and crashes if Python shuts down under it.
                os._exit(128 + signal.SIGINT)
            return 128 + signal.SIGINT
    return 0
