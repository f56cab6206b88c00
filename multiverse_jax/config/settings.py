"""A config as an object: completed with defaults and overrides, checked, and locked."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from multiverse_jax import migrations
from multiverse_jax.config.schema import SCHEMA, fields_for, model_fields
from multiverse_jax.errors import UserError
from multiverse_jax.models.names import TRUNK_NAME, layer_names, unopened
from multiverse_jax.models.trunk import ABOVE_TRUNK
from multiverse_jax.rules import AUTO, Field

Settings: TypeAlias = ConfigDict | Mapping[str, Any]


def merged_config(*settings: Settings) -> ConfigDict:
    """The defaults, overridden by each of `settings` in turn, with every value checked."""
    trunk = SCHEMA["model.name"].default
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
    return _nest({n: f.rule.checked(n, values.get(n, f.default)) for n, f in fields.items()})


def checked_config(*settings: Settings) -> ConfigDict:
    """A complete copy of a config whose fields also agree with each other."""
    config = merged_config(*settings)
    if config.finetune.model and not set(ABOVE_TRUNK) >= set(config.multiverse.at):
        raise UserError("In fine-tuning, multiverse.at can name only the embedding and the head.")
    distill = config.distill
    taught = distill.teacher or wants_own_teacher(config)
    if config.finetune.freeze and taught:
        raise UserError("A student's trunk must learn too. Set finetune.freeze=False.")
    if distill.images and not (distill.teacher or distill.teacher_config):
        raise UserError("Distillation needs a teacher: --config.distill.teacher=MODEL.")
    if config.data.orientations > 1 and (config.finetune.freeze or taught):
        raise UserError("data.orientations needs a trunk that is not frozen, and no teacher.")
    changes_rows = config.finetune.freeze or config.augment.mixup or distill.images
    if config.match.model and changes_rows:
        raise UserError("match.model cannot go with a frozen trunk, mixup or distill.images.")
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


def wants_own_teacher(config: ConfigDict) -> bool:
    """Whether `distill.teacher_config` applies."""
    distill = config.distill
    has_work = distill.images or not distill.only_with_images
    return bool(distill.teacher_config and not distill.teacher and has_work)


def stored_config(values: Mapping[str, Any]) -> ConfigDict:
    """A config that a run folder, a sweep folder or a model file holds. It imports no trunk."""
    flat = migrations.config(flatten(values))
    return checked_config(flat | {"model.name": unopened(flat["model.name"])})


def without_paths(config: ConfigDict) -> ConfigDict:
    """A copy fit to hand to someone else: it names none of the author's folders."""
    paths = [name for name, field in SCHEMA.items() if field.private]
    paths += ["data.image_folder"] * Path(config.data.image_folder).is_absolute()
    return merged_config(config, dict.fromkeys(paths, ""), {"choices": ()})


def fields_of(config: ConfigDict) -> dict[str, Field]:
    return fields_for(config.model.name, config.model.items())


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Nested sections to dotted names."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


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


class Section(ConfigDict):
    """Reads a value of another type than its field's by the field's rule, or refuses it."""

    _prefix = ""

    def __setitem__(self, key: str, value: Any) -> None:
        name = self._prefix + key
        if name in SCHEMA and key in self and self[key] == AUTO:
            value = SCHEMA[name].rule.checked(name, value)
        try:
            super().__setitem__(key, value)
        except TypeError:
            if not (field := self._field(key)):
                raise UserError(f"Set the fields of {name} one by one, not to {value!r}.") from None
            with self.ignore_type():
                super().__setitem__(key, field.rule.checked(name, value))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        object.__setattr__(self, "_prefix", state.get("_prefix", ""))

    def _field(self, key: str) -> Field | None:
        return SCHEMA.get(self._prefix + key)


class ModelSection(Section):
    """Giving it another `name` brings that trunk's default fields."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "name" or key not in self:
            super().__setitem__(key, value)
            return
        name = TRUNK_NAME.checked("model.name", value)
        # A class that a notebook has defined again keeps the values of the fields it still has.
        kept = dict(self) if name == self["name"] else {}
        values = {key: kept.get(key, field.default) for key, field in model_fields(name).items()}
        with self.unlocked():
            for stale in list(self):
                del self[stale]
            self.update(name=name, **values)

    def to_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """With the name as plain text, and so without the class of a user's trunk."""
        values = super().to_dict(*args, **kwargs)
        return values | {"name": str(values["name"])}

    def _field(self, key: str) -> Field | None:
        return model_fields(self["name"], self.items()).get(key)


def _nest(values: Mapping[str, Any]) -> ConfigDict:
    """Dotted names to a locked config, which refuses mistyped fields."""
    config = Section()
    for name, value in values.items():
        title, _, key = name.rpartition(".")
        if title and title not in config:
            config[title] = (ModelSection if title == "model" else Section)()
            # ConfigDict would take an ordinary attribute for a field.
            object.__setattr__(config[title], "_prefix", f"{title}.")
        (config[title] if title else config)[key] = value
    return config.lock()
