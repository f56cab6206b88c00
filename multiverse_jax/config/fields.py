"""Every config field, with its default and its rule.

Runs are identified by how they differ from these defaults, so a released default never changes.
Recipes are the place for better values.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax import rules
from multiverse_jax.config.data_fields import DATA_FIELDS
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.names import TRUNK_NAME, class_of, trunk_fields
from multiverse_jax.rules import Field, one_of, whole

COMMON_FIELDS = {
    "name": Field("run", rules.TEXT, affects_results=False),
    "seed": Field(0, whole(0)),
    **DATA_FIELDS,
    "augment.flip": Field(False, rules.BOOLEAN),
    "augment.shift": Field(0, whole(0)),
    "augment.resized_crop": Field(0.0, rules.RATE),
    "augment.rotate": Field(0.0, rules.real("degrees from 0 to 180", lambda x: 0 <= x <= 180)),
    "augment.distort": Field(0.0, rules.FRACTION),
    "augment.colour": Field(0.0, rules.FRACTION),
    "augment.erase": Field(0.0, rules.RATE),
    "augment.mixup": Field(0.0, rules.NON_NEGATIVE),
    "model.name": Field("recursive", TRUNK_NAME),
    "head.cosine_scale": Field(0.0, rules.NON_NEGATIVE),
    "finetune.model": Field("", rules.MODEL, affects_results=False),
    # Training fills this in, and it stands for the weights that `finetune.model` leads to.
    "finetune.digest": Field("", rules.TEXT),
    "finetune.freeze": Field(False, rules.BOOLEAN),
    "finetune.fixed": Field((), rules.ANY_NAMES),
    "finetune.keep_statistics": Field(False, rules.BOOLEAN),
    "finetune.fit_head": Field(False, rules.BOOLEAN),
    "distill.teacher": Field("", rules.MODEL, affects_results=False),
    "distill.teacher_config": Field("", rules.TEXT, affects_results=False),
    "distill.images": Field("", rules.PATH, affects_results=False),
    # Training fills this in, and it stands for the teacher and the images that those lead to.
    "distill.digest": Field("", rules.TEXT),
    "distill.temperature": Field(2.0, rules.POSITIVE),
    "distill.label_share": Field(0.5, rules.RATE),
    "multiverse.copies": Field(1, whole(1, 256)),
    "multiverse.penalty": Field(3e-3, rules.NON_NEGATIVE),
    "multiverse.at": Field(("head",), rules.NAMES),
    "multiverse.scale_head_rate": Field(True, rules.BOOLEAN),
    "multiverse.divide_decay": Field("head", one_of("none", "head", "all")),
    "train.epochs": Field(20, whole(0, 10**6)),
    "train.budget": Field(120_000, whole(1), affects_results=False),
    "train.steps": Field(0, whole(0)),
    "train.batch_size": Field(128, whole(0)),
    "train.balanced": Field(False, rules.BOOLEAN),
    "train.optimizer": Field("sgd", one_of("sgd", "adamw")),
    "train.learning_rate": Field(0.128, rules.POSITIVE),
    "train.schedule": Field("linear", one_of("constant", "linear", "cosine", "steps")),
    "train.warmup_steps": Field(300, whole(0)),
    "train.momentum": Field(0.9, rules.FRACTION),
    "train.muon_rate": Field(0.0, rules.NON_NEGATIVE),
    "train.label_smoothing": Field(0.0, rules.FRACTION),
    "train.clip_norm": Field(1.0, rules.NON_NEGATIVE),
    "train.weight_decay": Field(0.0, rules.NON_NEGATIVE),
    "train.average": Field(0.0, rules.FRACTION),
    "train.calibrate": Field(False, rules.BOOLEAN),
    "train.precision": Field("float32", one_of("float32", "bfloat16")),
    "train.convolution": Field("auto", one_of("auto", "reference")),
    "train.feed": Field("auto", one_of("auto", "device", "stream"), affects_results=False),
    "train.checkpoint_every": Field(1000, whole(1), affects_results=False),
    "train.log_every": Field(50, whole(1), affects_results=False),
}


_EMBEDDING = whole(0, 10**6)


def model_fields(trunk_name: str, stored: Iterable[tuple[str, Any]] = ()) -> dict[str, Field]:
    """The fields of the `model` section but its name.

    Of a trunk whose class is not at hand, all that is known is the `stored` names and values.
    """
    if module := class_of(trunk_name):
        own = trunk_fields(module)
    else:
        own = {key: Field(rules.PLAIN.checked(key, value), rules.PLAIN) for key, value in stored}
        own.pop("name", None)
    width = TRUNKS[trunk_name].default_embedding if trunk_name in TRUNKS else 0
    return own | {"embedding": Field(width, _EMBEDDING)}


def model_defaults(trunk_name: str) -> dict[str, Any]:
    return {key: field.default for key, field in model_fields(trunk_name).items()}


def fields_for(trunk_name: str, stored: Iterable[tuple[str, Any]] = ()) -> dict[str, Field]:
    """All fields of a config with this trunk, by dotted name."""
    own = model_fields(trunk_name, stored)
    return COMMON_FIELDS | {f"model.{key}": field for key, field in own.items()}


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
