"""Users' text in figures: drawn as written, in whichever installed font has its characters."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.ft2font import FT2Font

# It ships with matplotlib, and covers Latin, Greek, Cyrillic, Hebrew and Arabic.
_MAIN_FAMILY = "DejaVu Sans"

_WIDEST_LABEL = 13


def literal(text: object, widest: float = 200) -> str:
    r"""`text` on one line no wider than `widest` digits, safe to hand to matplotlib.

    A character that no installed font has becomes "?".

    >>> print(literal("$5 to\n$10"))
    \$5 to \$10
    >>> literal("a_very_long_name_0017", widest=12)
    'a_very…_0017'
    """
    line = "".join(c if _family_with(c) else "?" for c in _one_line(str(text)))
    return _shortened(line, widest).replace("$", r"\$")


def width(text: str) -> float:
    """In digits."""
    return sum(map(_advance, text)) / _advance("0")


def drawable(text: str) -> bool:
    return all(map(_family_with, _one_line(text)))


def families_for(text: str) -> list[str]:
    """The font families that draw `text`, in the order to try them."""
    return list(dict.fromkeys([_MAIN_FAMILY, *filter(None, map(_family_with, text))]))


def _shortened(text: str, widest: float) -> str:
    """Cut in the middle, since long names often differ only at one end."""
    if width(text) <= widest:
        return text
    # No letter is narrower than a third of a digit.
    counts = range(min(len(text) - 1, int(3 * widest)), 1, -1)
    cuts = (f"{text[: n - n // 2]}…{text[-(n // 2) :]}" for n in counts)
    return next((cut for cut in cuts if width(cut) <= widest), "…")


def _one_line(text: str) -> str:
    words = unicodedata.normalize("NFC", text).split()
    return "".join(c for c in " ".join(words) if unicodedata.category(c) != "Cf")


@functools.cache
def _family_with(character: str) -> str | None:
    if character.isascii():
        return _MAIN_FAMILY if character.isprintable() else None
    return next((name for name in _families() if ord(character) in _characters_of(name)), None)


@functools.cache
def _families() -> list[str]:
    from matplotlib.font_manager import fontManager

    upright = {f.name for f in fontManager.ttflist if (f.style, f.weight) == ("normal", 400)}
    # Last Resort claims every character and draws a box; the others hold mathematical symbols.
    usable = (name for name in upright if not name.startswith(("Last Resort", "STIX", "cm")))
    return [_MAIN_FAMILY, *sorted(usable, key=lambda name: ("Sans" not in name, name))]


@functools.cache
def _characters_of(family: str) -> frozenset[int]:
    try:
        font = _font(family)
    except (OSError, RuntimeError, ValueError):  # Listed, but since removed or unreadable.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@functools.cache
def _advance(character: str) -> float:
    font = _font(_family_with(character) or _MAIN_FAMILY)
    font.set_size(10, 72)
    return font.load_char(ord(character)).linearHoriAdvance


def _font(family: str) -> "FT2Font":
    from matplotlib import font_manager

    wanted = font_manager.FontProperties(family=[family])
    return font_manager.get_font(font_manager.findfont(wanted, fallback_to_default=False))


@dataclasses.dataclass(frozen=True)
class ClassLabels:
    """A figure falls back on #N, a class's place in `names`, where its name would not identify it.

    >>> labels = ClassLabels(["ant", "a long name, 1, of a kind", "a long name, 2, of a kind", ""])
    >>> [label.split()[0] for label in labels.in_figure(range(4)).values()]
    ['ant', '#1', '#2', '#3']
    """

    names: Sequence[str]

    def in_figure(self, classes: Iterable[int]) -> dict[int, str]:
        labels = {index: self._short(index, _WIDEST_LABEL) for index in classes}
        uses = collections.Counter(labels.values())
        for index, label in labels.items():
            if not label or uses[label] > 1:
                number = f"#{index} "
                labels[index] = (number + self._short(index, _WIDEST_LABEL - len(number))).strip()
        return labels

    def key(self, classes: Iterable[int]) -> list[tuple[str, str]]:
        """The numbers and whole names of those of `classes` that a figure cannot show whole."""
        return [
            (f"#{index}", self.names[index])
            for index in sorted(set(classes))
            if self.in_figure([index])[index] != self.names[index].replace("$", r"\$")
        ]

    def _short(self, index: int, widest: int) -> str:
        return literal(self.names[index], widest) if drawable(self.names[index]) else ""
