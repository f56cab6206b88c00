"""Finding a recipe by name or path, and the helper that recipes are written with."""

import inspect
import json
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax import migrations
from multiverse_jax.config.settings import Settings, flatten, merged_config
from multiverse_jax.errors import UserError
from multiverse_jax.storage import read_json, user_path

# The file that marks a run folder.
RUN_FILE = "run.json"


def shipped_recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The build copies configs/ into the wheel; a checkout has it beside the package.
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def make_config(
    settings: Settings, variant: str = "", variants: Mapping[str, Settings] | None = None
) -> ConfigDict:
    """The defaults, overridden by `settings` and then by the chosen variant, if any."""
    variants = variants or {}
    if variant and variant not in variants:
        offered = " and ".join(f":{name}" for name in variants) or "none"
        raise UserError(f"This config has no variant :{variant}. It has {offered}.")
    return merged_config(settings, variants[variant] if variant else {})


def load_config(
    name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """A complete config from a shipped name, a Python file with `get_config`, or a `config.json`.

    Args:
        name: May end in a variant, such as `:paper` or `:small`.
        overrides: Values, or their text, by dotted field name.

    >>> config = load_config("svhn_tied:paper", {"model.layers": 8})
    >>> config.model.layers, config.train.learning_rate
    (8, 0.128)
    """
    source, variant = _with_variant(os.fspath(name))
    recipes = shipped_recipes()
    path = recipes.get(source, user_path(source))
    if not path.is_file():
        raise UserError(
            f"The config {source} is neither a file nor a shipped name: {', '.join(recipes)}. "
            "To go on with a stored run, give its config.json."
        )
    try:
        settings = _read(path, variant)
    except UserError:
        raise
    except Exception as error:  # The file is the user's own code, so anything can come out of it.
        reason = " ".join(str(error).split())
        raise UserError(f"Cannot load {path}: {type(error).__name__}: {reason}") from error
    title = {} if path.suffix == ".json" else {"name": name_of_recipe(os.fspath(name))}
    return merged_config(settings, title, overrides or {})


def name_of_recipe(name: str) -> str:
    """
    >>> name_of_recipe("configs/svhn_tied.py:small"), name_of_recipe("photos")
    ('svhn_tied-small', 'photos')
    """
    source, variant = _with_variant(name)
    return f"{Path(source).stem}-{variant}".rstrip("-")


def _with_variant(name: str) -> tuple[str, str]:
    source, _, variant = name.rpartition(":")
    # A colon may also belong to the path, as after a drive letter.
    return (source, variant) if source and (variant.isidentifier() or not variant) else (name, "")


def _read(path: Path, variant: str) -> ConfigDict:
    if path.suffix == ".json":
        written = json.loads(path.read_bytes())
        values = flatten(written)
        if migrations.is_stored(values):
            if (record := path.with_name(RUN_FILE)).is_file():
                summary = read_json(record).get("data_summary", "")
                values = flatten(migrations.run_config(written, summary)) | {"origin": path.parent}
            values = migrations.config(values)
        return make_config(values, variant)
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise UserError(f"{path} must define get_config(), which returns the config.")
    if inspect.signature(get_config).parameters:
        return make_config(get_config(variant))
    return make_config(get_config(), variant)
