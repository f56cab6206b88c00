"""How a process of our own talks and stops: its streams, Ctrl-C, and its exit status."""

import signal
import sys
from collections.abc import Callable

from multiverse_jax.console.stopping import prompt_interrupts
from multiverse_jax.console.streams import notes_on_stderr, results_on_stdout
from multiverse_jax.errors import Interrupted, UserError

# What a shell reports for SIGPIPE, a name that Windows lacks.
_BROKEN_PIPE_STATUS = 141


def exit_status(work: Callable[[], object]) -> int:
    """Does `work` with its notes on standard error, and turns what it raises into a status."""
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
            return 128 + signal.SIGINT
    return 0
