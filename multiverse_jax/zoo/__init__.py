"""The trained models that ship with the package: NAME.safetensors, and its card in NAME.json."""

import os
from pathlib import Path
from typing import Any

from multiverse_jax.storage import read_json

_FOLDER = Path(__file__).parent


def cards() -> dict[str, dict[str, Any]]:
    """How each model was made and what it scores, by name."""
    return {file.stem: read_json(file) for file in sorted(_FOLDER.glob("*.json"))}


def find(name: str | os.PathLike[str]) -> Path | None:
    """The file that a zoo name stands for. The user's own file or folder of that name wins."""
    if isinstance(name, str) and name in cards() and not Path(name).exists():
        return _FOLDER / f"{name}.safetensors"
    return None
