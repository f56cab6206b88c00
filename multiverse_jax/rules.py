"""What values a config field takes, and how they are read from what people type."""

import ast
import contextlib
import dataclasses
import math
import numbers
import os
import re
import unicodedata
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from multiverse_jax import zoo
from multiverse_jax.errors import UserError
from multiverse_jax.storage import user_path

HUB_PREFIX = "hf:"
# The value of a field that is left for `resolve` to choose.
AUTO = "auto"
# Layers are unrolled, so compilation time sets this limit.
MOST_LAYERS = 128
_MOST_IN_A_RANGE = 10**6
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Rule:
    """`convert` returns the field's own type from a value or its text, or raises `ValueError`."""

    expected: str
    convert: Callable[[Any], Any]

    def checked(self, name: str, value: Any) -> Any:
        """The converted value of the field or argument `name`, or a `UserError`."""
        try:
            return self.convert(value)
        except UserError:
            raise
        except ValueError:
            raise UserError(f"{name} must be {self.expected}, not {value!r}.") from None


@dataclasses.dataclass(frozen=True)
class Field:
    """All that is known about one config field.

    Attributes:
        help: Its meaning, for `list --fields` and the manual.
        identity: Its part in a run's identity. Two runs must agree in its "value", or in the
            "content" that it leads to, such as the decoded images, or it has "none".
        private: Whether it may name the user's folders, and so stays out of models and reports.
    """

    default: Any
    rule: Rule
    help: str = ""
    identity: Literal["value", "content", "none"] = "value"
    private: bool = False


class Choice(NamedTuple):
    """A value that was chosen for a field, and a sentence that says why, if it has any effect."""

    field: str
    value: Any
    reason: str


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError(value)
    return value


def _number(value: Any) -> float:
    _require(isinstance(value, str | numbers.Real) and not isinstance(value, bool), value)
    return _require(math.isfinite(float(value)), float(value))


def whole(low: int, high: int = 2**31 - 1) -> Rule:
    def convert(value: Any) -> int:
        number = _number(value)
        return _require(number.is_integer() and low <= number <= high, int(number))

    return Rule(f"a whole number from {low} to {high:,}", convert)


def real(expected: str, allowed: Callable[[float], bool]) -> Rule:
    return Rule(expected, lambda value: _require(allowed(_number(value)), _number(value)))


def one_of(*choices: Any) -> Rule:
    by_text = {str(choice): choice for choice in choices}
    return Rule(
        "one of " + ", ".join(by_text),
        lambda value: by_text[_require(str(value) in by_text, str(value))],
    )


def or_auto(rule: Rule, amount: bool = True) -> Rule:
    """For a value that can be chosen from the data. An `amount` of 0 also asks for that."""

    def convert(value: Any) -> Any:
        text = str(value).strip().lower()
        return AUTO if text == AUTO or (amount and text == "0") else rule.convert(value)

    return Rule(f"{rule.expected}, or {AUTO}", convert)


def _items(value: Any) -> list[Any]:
    """The items of a sequence, or of text such as `a,b` or `("a", "b")`."""
    if isinstance(value, str):
        return re.findall(r"""[^\s,()\[\]"']+""", value)
    return list(_require(isinstance(value, list | tuple | range), value))


def _names(value: Any) -> tuple[str, ...]:
    names = tuple(map(TEXT.convert, _items(value)))
    return _require(0 < len(names) == len(set(names)), names)


def _steps(value: Any) -> tuple[int, ...]:
    steps = tuple(map(whole(1, 32).convert, _items([value] if isinstance(value, int) else value)))
    return _require(0 < len(steps) <= 8, steps)


def _classes(value: Any) -> tuple[int | str, ...]:
    """Numbers, ranges of them and names. Only a comma ends a name. In a list, text is a name."""
    typed = isinstance(value, str)
    if typed and not re.fullmatch(r"""[-\d\s,()\[\]"']*""", value):
        bracketed = re.fullmatch(r"\s*[(\[](.*)[)\]]\s*", value)
        cells = (bracketed[1] if bracketed else value).split(",")
        value = [cell.strip().strip("\"'") for cell in cells if cell.strip()]
    places: set[int] = set()
    names: set[str] = set()
    number = whole(0).convert
    for item in _items(value):
        if isinstance(item, str) and not (typed and re.fullmatch(r"[-\d]+", item)):
            names.add(unicodedata.normalize("NFC", item))
            continue
        first, dash, last = str(item).partition("-")
        span = range(number(first), number(last if dash else first) + 1)
        places.update(_require(0 < len(span) <= _MOST_IN_A_RANGE, span))
    return (*sorted(places), *sorted(names))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    if value is None or isinstance(value, bool | str):
        return value
    return int(value) if isinstance(value, numbers.Integral) else _number(value)


def _literal(value: Any) -> Any:
    """Text is read as Python would read it, and stays text where that fails."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError):
            return _plain(ast.literal_eval(value.strip()))
    return _plain(value)


def _values(value: Any) -> tuple[Any, ...]:
    """
    >>> _values("16, 32"), _values("(3,3),(1,1)"), _values("relu,gelu"), _values("8"), _values("")
    ((16, 32), ((3, 3), (1, 1)), ('relu', 'gelu'), (8,), ())
    """
    read = _literal(value)
    if isinstance(read, str):
        return tuple(map(_literal, _items(read)))
    return read if isinstance(read, tuple) else (read,)


def _bytes(value: Any) -> int:
    """
    >>> [_bytes(value) for value in (4096, "64k", "128 kB", "32KiB", "0.5 MB", "64,000")]
    [4096, 64000, 128000, 32768, 500000, 64000]
    """
    text = re.sub(r"(?<=\d)[,_ ](?=\d{3}(?!\d))", "", unicodedata.normalize("NFKC", str(value)))
    found = re.fullmatch(r"(?i)\s*(\d+(?:\.\d+)?) *(?:([km])(i)?)?(?:b|bytes)?\s*", text)
    amount, prefix, binary = _require(bool(found), found).groups()
    unit = (1024 if binary else 1000) ** (" km".index(prefix.lower()) if prefix else 0)
    # Without a unit, "64.000" could be a German's 64,000.
    return whole(0).convert(int(float(amount) * unit) if prefix else int(amount))


def _path(value: Any) -> str:
    _require(isinstance(value, str | os.PathLike), value)
    # Absolute, so that a saved config finds its data from any working directory.
    return str(user_path(value).absolute()) if value else ""


def _model(value: Any) -> str:
    """A config holds only text, so a `Model` is known there by a path that holds it."""
    if hasattr(value, "as_path"):
        return _path(value.as_path())
    return value if str(value).startswith(HUB_PREFIX) or zoo.find(value) else _path(value)


POSITIVE = real("a number above 0", lambda number: number > 0)
NON_NEGATIVE = real("a number, 0 or more", lambda number: number >= 0)
FRACTION = real("a fraction from 0 to below 1", lambda number: 0 <= number < 1)
COSINE = real("a cosine from -1 to 1", lambda number: -1 <= number <= 1)
RATE = real("a number from 0 to 1", lambda number: 0 <= number <= 1)
MATCHES = whole(1, 1000)
LAYERS = whole(1, MOST_LAYERS)
BOOLEAN = Rule(
    "True or False",
    lambda value: _BOOLEANS[_require(str(value).lower() in _BOOLEANS, str(value).lower())],
)
TEXT = Rule("text", lambda value: _require(isinstance(value, str), value))
NUMBER = Rule("a number", _number)
PLAIN = Rule("a number, text, True, False, None or a tuple of those", _plain)
LITERAL = Rule(PLAIN.expected, _literal)
VALUES = Rule("values with commas between them, such as 16,32", _values)
SIZE = whole(1, 10**6)
BYTES = Rule("a number of bytes, such as 64000, 64kB or 64KiB", _bytes)
PATH = Rule("a path", _path)
NAMES = Rule("one or more different names, such as conv4,embedding", _names)
ANY_NAMES = Rule(
    "different names, such as stem,block0, or none",
    lambda v: () if v in ("", (), []) else _names(v),
)
STEPS = Rule("up to 8 whole numbers from 1 to 32, such as 1,3,3", _steps)
CLASSES = Rule("class names or numbers, such as cat,dog or 3,7 or 90-99", _classes)
MODEL = Rule(f"a run folder, a model file, a zoo name or {HUB_PREFIX}REPOSITORY", _model)
