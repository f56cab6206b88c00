"""Every config field, with its default and its rule.

Runs are identified by how they differ from these defaults, so a released default never changes.
Recipes are the place for better values.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax import rules
from multiverse_jax.config.data_fields import DATA_FIELDS
from multiverse_jax.errors import UserError
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.recursive import STACK_INITS
from multiverse_jax.rules import Field, one_of, whole

COMMON_FIELDS = {
    "name": Field("run", rules.TEXT, affects_results=False),
    "seed": Field(0, whole(0)),
    **DATA_FIELDS,
    "augment.flip": Field(False, rules.BOOLEAN),
    "augment.shift": Field(0, whole(0)),
    "model.name": Field("recursive", one_of(*TRUNKS)),
    "head.cosine_scale": Field(0.0, rules.NON_NEGATIVE),
    "finetune.model": Field("", rules.MODEL, affects_results=False),
    # Training fills this in, and it stands for the weights that `finetune.model` leads to.
    "finetune.digest": Field("", rules.TEXT),
    "finetune.freeze": Field(False, rules.BOOLEAN),
    "multiverse.copies": Field(1, whole(1, 256)),
    "multiverse.penalty": Field(3e-3, rules.NON_NEGATIVE),
    "multiverse.at": Field(("head",), rules.NAMES),
    "multiverse.scale_head_rate": Field(True, rules.BOOLEAN),
    "multiverse.divide_decay": Field("head", one_of("none", "head", "all")),
    "train.epochs": Field(20, whole(0, 10**6)),
    "train.steps": Field(0, whole(0)),
    "train.batch_size": Field(128, whole(0)),
    "train.balanced": Field(False, rules.BOOLEAN),
    "train.learning_rate": Field(0.128, rules.POSITIVE),
    "train.schedule": Field("linear", one_of("constant", "linear", "cosine", "steps")),
    "train.warmup_steps": Field(300, whole(0)),
    "train.momentum": Field(0.9, rules.FRACTION),
    "train.muon_rate": Field(0.0, rules.NON_NEGATIVE),
    "train.label_smoothing": Field(0.0, rules.FRACTION),
    "train.clip_norm": Field(1.0, rules.NON_NEGATIVE),
    "train.weight_decay": Field(0.0, rules.NON_NEGATIVE),
    "train.precision": Field("float32", one_of("float32", "bfloat16")),
    "train.convolution": Field("auto", one_of("auto", "reference")),
    "train.feed": Field("auto", one_of("auto", "device", "stream"), affects_results=False),
    "train.checkpoint_every": Field(1000, whole(1), affects_results=False),
    "train.log_every": Field(50, whole(1), affects_results=False),
}


# The defaults of these are the trunks' own.
_MODEL_RULES = {
    "embedding": whole(0, 10**6),
    "maps": whole(1, 10**6),
    "layers": rules.LAYERS,
    "steps": rules.STEPS,
    "tied": rules.BOOLEAN,
    "residual": rules.BOOLEAN,
    "normalize": rules.BOOLEAN,
    "stem_size": whole(1, 64),
    "pool_size": whole(1, 64),
    "stem_std": rules.POSITIVE,
    "stack_init": one_of(*STACK_INITS),
    "dropout": rules.FRACTION,
}


def convert(name: str, field: Field, value: Any) -> Any:
    try:
        return field.rule.convert(value)
    except ValueError:
        raise UserError(f"{name} must be {field.rule.expected}, not {value!r}.") from None


def model_defaults(trunk_name: str) -> dict[str, Any]:
    trunk = TRUNKS[convert("model.name", COMMON_FIELDS["model.name"], trunk_name)]
    return {**trunk.default_fields(), "embedding": trunk.default_embedding}


def fields_for(trunk_name: str) -> dict[str, Field]:
    """All fields of a config with this trunk, by dotted name."""
    defaults = model_defaults(trunk_name).items()
    return COMMON_FIELDS | {f"model.{key}": Field(v, _MODEL_RULES[key]) for key, v in defaults}


class ModelSection(ConfigDict):
    """The `model` section. Giving it another `name` brings that trunk's default fields."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "name" and self.get("name", value) != value:
            defaults = model_defaults(value)
            with self.unlocked():
                for stale in list(self):
                    del self[stale]
                self.update(name=value, **defaults)
        super().__setitem__(key, value)


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Nested sections to dotted names."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def nest(values: Mapping[str, Any]) -> ConfigDict:
    """Dotted names to a locked config, which refuses mistyped fields."""
    config = ConfigDict()
    for name, value in values.items():
        section, _, key = name.rpartition(".")
        if section and section not in config:
            config[section] = (ModelSection if section == "model" else ConfigDict)()
        (config[section] if section else config)[key] = value
    return config.lock()
