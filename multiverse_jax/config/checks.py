"""Completing a config with defaults and overrides, and refusing one that cannot work."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from multiverse_jax.config.fields import COMMON_FIELDS, fields_for, flatten
from multiverse_jax.config.sections import nest
from multiverse_jax.errors import UserError
from multiverse_jax.models.names import TRUNK_NAME, layer_names, unopened
from multiverse_jax.models.trunk import ABOVE_TRUNK
from multiverse_jax.rules import Field

Settings: TypeAlias = ConfigDict | Mapping[str, Any]


def merged_config(*settings: Settings) -> ConfigDict:
    """The defaults, overridden by each of `settings` in turn, with every value checked."""
    trunk = COMMON_FIELDS["model.name"].default
    values: dict[str, Any] = {}
    for overrides in map(flatten, settings):
        named = TRUNK_NAME.checked("model.name", overrides.get("model.name", trunk))
        if named != trunk:
            values = {name: v for name, v in values.items() if not name.startswith("model.")}
        values, trunk = values | overrides | {"model.name": named}, named
    own = [
        (name.removeprefix("model."), values[name]) for name in values if name.startswith("model.")
    ]
    fields = fields_for(trunk, own)
    for name in values:
        if name not in fields:
            raise UserError(_unknown_field(name, trunk, fields))
    return nest({n: f.rule.checked(n, values.get(n, f.default)) for n, f in fields.items()})


def checked_config(*settings: Settings) -> ConfigDict:
    """A complete copy of a config whose fields also agree with each other."""
    config = merged_config(*settings)
    if config.finetune.model and not set(ABOVE_TRUNK) >= set(config.multiverse.at):
        raise UserError("In fine-tuning, multiverse.at can name only the embedding and the head.")
    distill = config.distill
    if config.finetune.freeze and (distill.teacher or distill.teacher_config):
        raise UserError("A student's trunk must learn too. Set finetune.freeze=False.")
    if distill.images and not (distill.teacher or distill.teacher_config):
        raise UserError("Distillation needs a teacher: --config.distill.teacher=MODEL.")
    unturned = config.finetune.freeze or distill.teacher or distill.teacher_config
    if config.data.orientations > 1 and unturned:
        raise UserError("data.orientations needs a trunk that is not frozen, and no teacher.")
    head_has_copies = config.multiverse.copies > 1 and "head" in config.multiverse.at
    plain_head = not (head_has_copies or config.head.cosine_scale or config.data.orientations > 1)
    if config.finetune.fit_head and not plain_head:
        raise UserError(
            "Only a plain head can be fitted first, not one with copies, a cosine scale or turned "
            "classes. Set finetune.fit_head=False."
        )
    layers = [*layer_names(config.model.name), *ABOVE_TRUNK]
    for layer in config.multiverse.at:
        if layer not in layers:
            raise UserError(
                f"multiverse.at names {layer!r}, but the layers with the {config.model.name} trunk "
                f"are {', '.join(layers)}."
            )
    if "embedding" in config.multiverse.at and not config.model.embedding:
        raise UserError("multiverse.at names the embedding, so set model.embedding to its width.")
    if config.head.cosine_scale and head_has_copies:
        # Its columns could shrink to escape the penalty, and their mean would be stretched again.
        raise UserError(
            "A cosine head cannot have copies. Set multiverse.copies=1, or multiverse.at=embedding."
        )
    return config


def stored_config(values: Mapping[str, Any]) -> ConfigDict:
    """A config that a run folder, a sweep folder or a model file holds. It imports no trunk."""
    return checked_config(without_imports(values))


def without_imports(values: Mapping[str, Any]) -> dict[str, Any]:
    flat = flatten(values)
    return {name: unopened(v) if name == "model.name" else v for name, v in flat.items()}


def _unknown_field(name: str, trunk: str, fields: Mapping[str, Field]) -> str:
    if name.startswith("model."):
        own = ", ".join(field for field in fields if field.startswith("model."))
        return f"The {trunk} trunk has no field {name}. Its fields are {own}."
    same_key = [field for field in fields if field.split(".")[-1] == name.split(".")[-1]]
    close = same_key or difflib.get_close_matches(name, fields, n=1)
    hint = (
        f"Did you mean {close[0]}?" if close else "`multiverse-jax list --fields` shows them all."
    )
    return f"There is no config field {name}. {hint}"
