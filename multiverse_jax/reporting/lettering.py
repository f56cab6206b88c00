"""Users' text in figures: drawn as written, in whichever installed font has its characters."""

import functools
import unicodedata

# It ships with matplotlib, and covers Latin, Greek, Cyrillic, Hebrew and Arabic.
_MAIN_FAMILY = "DejaVu Sans"


def literal(text: object, widest: int = 200) -> str:
    r"""`text` on one line of at most `widest` columns, safe to hand to matplotlib.

    A character that no installed font has becomes "?".

    >>> print(literal("$5 to\n$10"))
    \$5 to \$10
    >>> literal("a_very_long_name_0017", widest=12)
    'a_very…_0017'
    """
    line = shortened(_one_line(str(text)), widest)
    return "".join(c if _family_with(c) else "?" for c in line).replace("$", r"\$")


def drawable(text: str) -> bool:
    return all(map(_family_with, _one_line(text)))


def families_for(text: str) -> list[str]:
    """The font families that draw `text`, in the order to try them."""
    return list(dict.fromkeys([_MAIN_FAMILY, *filter(None, map(_family_with, text))]))


def shortened(text: str, widest: int) -> str:
    """Cut in the middle, since long names often differ only at one end."""
    kept = min(len(text), widest)
    while True:
        cut = text[: kept // 2] + "…" + text[len(text) - (kept - 1) // 2 :]
        line = text if kept == len(text) else cut
        if kept <= 1 or _columns(line) <= widest:
            return line
        kept -= 1


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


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
    from matplotlib import font_manager

    wanted = font_manager.FontProperties(family=[family])
    try:
        font = font_manager.get_font(font_manager.findfont(wanted, fallback_to_default=False))
    except (OSError, RuntimeError, ValueError):  # Listed, but since removed or unreadable.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
