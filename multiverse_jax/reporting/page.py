"""Sections of text, tables and pictures, written as one HTML file that opens offline."""

import base64
import dataclasses
import functools
import importlib.resources
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiverse_jax.errors import explain_os_errors
from multiverse_jax.reporting.figures import PANEL, render
from multiverse_jax.storage import DISK_REMEDY, write_atomically

if TYPE_CHECKING:
    import numpy as np
    from jinja2 import Template
    from matplotlib.figure import Figure

PAGE_NAME = "report.html"
MISSING = "–"
_NUMBER = re.compile(rf"[-−+]?\d[-−+\d,.%± e]*|{MISSING}")

# What a run's `result.json` and `evaluation.npz` hold.
Result = Mapping[str, Any]
Arrays = Mapping[str, "np.ndarray"]


@dataclasses.dataclass(frozen=True)
class Link:
    """A table cell that leads to a file, by its path from the page's folder."""

    text: str
    path: Path

    def __str__(self) -> str:
        return self.text

    @property
    def href(self) -> str:
        return urllib.parse.quote(self.path.as_posix(), errors="surrogateescape")


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells are shown by `str`. With no header, each row's first cell names the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""

    @property
    def numeric_columns(self) -> list[bool]:
        columns = zip(*self.rows, strict=True)
        return [all(_NUMBER.fullmatch(str(cell)) for cell in column) for column in columns]


@dataclasses.dataclass(frozen=True)
class Picture:
    """`name` names the figure's files, and is unique on its page."""

    name: str
    figure: "Figure"
    caption: str

    @property
    def wide(self) -> bool:
        return self.figure.get_figwidth() > 1.4 * PANEL[0]


@dataclasses.dataclass(frozen=True)
class Section:
    """`text` is plain; an empty line starts a new paragraph. `warnings` follow it in a box,
    and `closing_tables` come last.
    """

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    closing_tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()


def write_page(folder: Path, title: str, sections: Sequence[Section]) -> Path:
    """Writes `report.html`, and each picture as `figures/NAME.png` and `.pdf`."""
    pictures = [picture for section in sections for picture in section.pictures]
    if len({picture.name for picture in pictures}) < len(pictures):
        raise ValueError(f"Pictures share a name: {[picture.name for picture in pictures]}.")
    images = {picture.name: _save(picture, folder / "figures") for picture in pictures}
    page = _template().render(title=title, sections=sections, images=images)
    # A file name that is not UTF-8 reaches a class name as lone surrogates.
    write_atomically(folder / PAGE_NAME, page.encode(errors="replace"))
    return folder / PAGE_NAME


def _save(picture: Picture, folder: Path) -> str:
    """Writes the picture's files, and returns its PNG in base 64."""
    with explain_os_errors(f"create {folder}", DISK_REMEDY):
        folder.mkdir(parents=True, exist_ok=True)
    files = render(picture.figure)
    for suffix, content in files.items():
        write_atomically(folder / f"{picture.name}.{suffix}", content)
    return base64.b64encode(files["png"]).decode()


@functools.cache
def _template() -> "Template":
    import jinja2

    source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source)
