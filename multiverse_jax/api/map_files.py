"""The folder in which `predict` draws where the net looked."""

import collections
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from multiverse_jax.data.image_files import has_image_suffix
from multiverse_jax.data.inputs import as_images, check_pixels, is_picture
from multiverse_jax.errors import UserError, explain_os_errors, printable
from multiverse_jax.inference.evidence import evidence_for
from multiverse_jax.inference.model import CopyRule, Images, Model
from multiverse_jax.inference.predicting import is_path
from multiverse_jax.outputs import checked_output
from multiverse_jax.reporting.overlays import overlay, whole_picture
from multiverse_jax.storage import AnyPath, replacing, user_path

_SIDES = 256, 1024
# At up to 4 bytes a character, such a name fits any file system.
_LONGEST_STEM = 60
# The text chunk that marks a file as a map. It stands first, so a few bytes show it.
_MARK = "Software", "multiverse_jax map"
_MARK_WITHIN = 80


class MapFolder:
    """It holds no pictures but maps, so that none of those replaces a photo or passes for one."""

    def __init__(self, path: AnyPath, model: Model, copies: CopyRule) -> None:
        self.path, self.model, self.copies = user_path(path), model, copies
        self._uses = collections.Counter[str]()
        with explain_os_errors(f"use {self.path} for maps", "Give a new or an empty folder."):
            for file in self.path.iterdir() if os.path.lexists(self.path) else ():
                if has_image_suffix(file.name) and not file.match(".*") and not _is_map(file):
                    raise UserError(
                        f"{self.path} holds other pictures than maps, such as "
                        f"{printable(file.name)}. Give a new or an empty folder."
                    )
        checked_output(self.path / "map.png", [".png"])

    def others_among(self, items: Sequence[Images]) -> Sequence[Images]:
        """Without the maps of an earlier call, which may lie below a folder that is read."""
        if not isinstance(items, list):
            return items
        own = self.path.resolve()
        others = [i for i in items if not is_path(i) or Path(i).parent.resolve() != own]
        if not others:
            raise UserError(f"All the images are in {self.path}. Give another folder for the maps.")
        return others

    def draw(self, items: Sequence[Images], names: Sequence[str | int]) -> list[str]:
        """Writes a file for each of these readable images, and gives their paths."""
        geometry, info = self.model.preprocessing, PngImagePlugin.PngInfo()
        info.add_text(*_MARK)
        evidence = evidence_for(self.model, as_images(items, geometry), self.copies)
        files = list(map(self._new_file, names))
        for row, (item, file) in enumerate(zip(items, files, strict=True)):
            given = (
                item if is_picture(item) else check_pixels(np.asarray(item)[None], "An image")[0]
            )
            drawn = overlay(whole_picture(given, geometry, *_SIDES), evidence, row, geometry)
            with replacing(file) as output:
                Image.fromarray(drawn).save(output, "PNG", pnginfo=info, compress_level=1)
        return list(map(str, files))

    def _new_file(self, image: str | int) -> Path:
        stem = Path(str(image)).stem.lstrip(".")[:_LONGEST_STEM] or "map"
        name, key = stem, _as_compared(stem)
        while self._uses[_as_compared(name)]:
            self._uses[key] += 1
            name = f"{stem}-{self._uses[key]}"
        self._uses[_as_compared(name)] += 1
        return self.path / f"{name}.png"


def _as_compared(name: str) -> str:
    """Many file systems tell no difference of case, or of how an accent is written."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_map(path: Path) -> bool:
    with path.open("rb") as file:
        return "\0".join(_MARK).encode() in file.read(_MARK_WITHIN)
