"""The exceptions that carry a message meant for the user."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

# Controls, line breaks, changes of direction, and the bytes of names that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(ValueError):
    """Bad input or a condition that the user can mend. The message names cause and remedy."""


class UnreadableError(UserError):
    """Some files could not be read. `result` is what the function would return for the others."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class DivergedError(UserError):
    """The loss or the weights stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. The same command resumes.")
        self.signal_number = signal_number


@contextlib.contextmanager
def explain_os_errors(action: str, remedy: str) -> Iterator[None]:
    """Turns a failure of the file system, such as a full disk, into a `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot {action}: {error.strerror or error}. {remedy}") from error


def printable(text: str) -> str:
    r"""With the characters escaped that a terminal would act on, or that are not text.

    >>> print(printable("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def like_a_formula(cell: object) -> bool:
    """Whether a spreadsheet would run this cell of a CSV file, and not show it."""
    return isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))


def listed(names: Sequence[str], most: int = 5) -> str:
    """
    >>> listed(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + more


def refuse_newer_format(what: object, found: int, known: int) -> None:
    if found > known:
        raise UserError(
            f"{what} has format version {found}, and this release reads up to {known}. "
            "Upgrade multiverse_jax."
        )
