"""Filling the templates of C, in which names, texts and numbers must stay what they are."""

import json
import re
import string
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

# Not the question mark, since C reads "??/" as a backslash.
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-+.,:()[]{}'").encode())
_LINE_LENGTH = 100


def filled(template: str, stem: str, **values: Any) -> bytes:
    """`name` and `NAME` in the template come from a file's stem."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "json": json.dumps,
        **{each.__name__: each for each in (literal, float32, braced, numbers)},
    }
    name = identifier(stem)
    source = templates.get_template(f"{template}.jinja")
    return source.render(name=name, NAME=name.upper(), **values).encode()


def identifier(stem: str) -> str:
    """As near to `stem` as C allows, so that a program can hold several models.

    >>> identifier("Meter"), identifier("2nd try")
    ('meter', 'model_2nd_try')
    """
    name = re.sub("[^a-z0-9]+", "_", stem.lower()).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def starts_with(file: Path, line: str) -> bool:
    with file.open("rb") as content:
        return content.read(len(line)) == line.encode()


def encoded(text: str) -> bytes:
    """A folder's name, and so a class's, may hold bytes that are no UTF-8."""
    return text.encode(errors="backslashreplace")


def literal(text: str) -> str:
    r"""
    >>> print(literal('a "ç"'))
    "a \"\303\247\""
    """
    escaped = "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded(text))
    return '"' + escaped.replace("\\042", '\\"') + '"'


def float32(value: float) -> str:
    """With enough digits to be read back as the same float."""
    return f"{np.float32(value):.8e}f"


def braced(value: Any) -> str:
    return f"{{{','.join(map(str, value))}}}" if np.ndim(value) else str(value)


def numbers(values: Iterable[Any], indent: int) -> str:
    """In lines, of which all but the first are indented."""
    lines = textwrap.wrap(", ".join(map(str, values)), _LINE_LENGTH - indent - 2)
    return f"\n{' ' * indent}".join(lines)
