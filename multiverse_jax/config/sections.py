"""A config as nested `ConfigDict`s, and as a flat dict of dotted names."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config.fields import COMMON_FIELDS, model_defaults, model_fields
from multiverse_jax.errors import UserError
from multiverse_jax.models.names import TRUNK_NAME
from multiverse_jax.rules import Field


class Section(ConfigDict):
    """Reads a value of another type than its field's by the field's rule, or refuses it."""

    _prefix = ""

    def __setitem__(self, key: str, value: Any) -> None:
        try:
            super().__setitem__(key, value)
        except TypeError:
            name = self._prefix + key
            if not (field := self._field(key)):
                raise UserError(f"Set the fields of {name} one by one, not to {value!r}.") from None
            with self.ignore_type():
                super().__setitem__(key, field.rule.checked(name, value))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        object.__setattr__(self, "_prefix", state.get("_prefix", ""))

    def _field(self, key: str) -> Field | None:
        return COMMON_FIELDS.get(self._prefix + key)


class ModelSection(Section):
    """Giving it another `name` brings that trunk's default fields."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "name" or key not in self:
            super().__setitem__(key, value)
            return
        name = TRUNK_NAME.checked("model.name", value)
        # A class that a notebook has defined again keeps the values of the fields it still has.
        kept = dict(self) if name == self["name"] else {}
        values = {field: kept.get(field, value) for field, value in model_defaults(name).items()}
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


def nest(values: Mapping[str, Any]) -> ConfigDict:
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
