"""The warnings and notes that a run gives, gathered from the log so that its report has them all.

A message names files only after a colon or a "such as", so that `without_names` can cut them off.
"""

import contextlib
import contextvars
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.errors import printable

logger = logging.getLogger(__name__)

# These tell of the machine's chores, which leave no trace in a result.
_UNRECORDED = ("data.cache", "data.sources.download", "storage", "finishing.drawing")
_NAMES_FOLLOW = re.compile(r":\s|,? \(?such as ")
_UPPER_FOLDERS = re.compile(r"(?<![^\s(='\"])(?:[A-Za-z]:|~|\.\.)?[/\\](?:[^\s/\\]+[/\\])+")

# Is given "warnings" or "notes", and a message.
Keeper = Callable[[str, str], None]


class _Logbook(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.waiting: list[tuple[str, str]] = []
        self.keeper: Keeper | None = None

    def emit(self, record: logging.LogRecord) -> None:
        # A teacher that is trained on the way has a book of its own.
        if _open.get() is self and not record.name.endswith(_UNRECORDED):
            self.add("warnings", record.getMessage())

    def add(self, kind: str, text: str) -> None:
        if self.keeper:
            self.keeper(kind, text)
        else:
            self.waiting.append((kind, text))


_open: contextvars.ContextVar[_Logbook | None] = contextvars.ContextVar("logbook", default=None)


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Goes around a whole run, which has much to say before it has a folder."""
    package, book = logging.getLogger("multiverse_jax"), _Logbook()
    # Python shows a warning by its last resort only while there is no handler at all.
    shown = [logging.lastResort] if logging.lastResort and not package.hasHandlers() else []
    with contextlib.ExitStack() as stack:
        stack.callback(_open.reset, _open.set(book))
        for handler in (*shown, book):
            package.addHandler(handler)
            stack.callback(package.removeHandler, handler)
        yield


@contextlib.contextmanager
def kept_by(keeper: Keeper) -> Iterator[None]:
    """Hands over what has been recorded so far, and then each message as it comes."""
    book = _open.get() or _Logbook()
    for entry in book.waiting:
        keeper(*entry)
    book.keeper = keeper
    try:
        yield
    finally:
        book.keeper = None


def note(text: str) -> None:
    """Tells of a finding that is no cause for worry, on the console and in the report."""
    logger.info("%s", text)
    if book := _open.get():
        book.add("notes", text)


def without_folders(text: str, data_paths: Iterable[str]) -> str:
    """Reports get passed on, so the folders above the data stay out.

    >>> without_folders("In /my files/a.csv: /my files/cat/1.png, /b/c/2.png.", ["/my files/a.csv"])
    'In the data: cat/1.png, 2.png.'
    """
    forms = (os.path.normpath, os.path.abspath, os.path.realpath)
    paths = {form(os.path.expanduser(path)) for path in data_paths if path for form in forms}  # noqa: PTH111
    folders = paths | set(map(os.path.dirname, paths))
    for folder in sorted(folders - {"", os.sep}, key=len, reverse=True):
        start = rf"(?<![^\s(='\"])(?:{re.escape(folder)}|{re.escape(printable(folder))})"
        text = re.sub(start + r"[/\\]", "", text)
        # A path of one word may also be a word of the sentence.
        if folder in paths and os.sep in folder:
            text = re.sub(start + r"(?=[.,:;)]?(\s|$))", "the data", text)
    return _UPPER_FOLDERS.sub("", text)


def without_names(text: str) -> str:
    """
    >>> without_names("Left out 2 image(s): cat/1.png, cat/2.png.")
    'Left out 2 image(s).'
    """
    start, *rest = _NAMES_FOLLOW.split(text, maxsplit=1)
    words = (word.rstrip(".") for word in re.split(r"[\s,;:()'\"]", start))
    if any(has_image_suffix(word) or re.search(r"[^\d\W][/\\].", word) for word in words):
        return "A message that names files is left out here."
    return f"{start}." if rest else text
