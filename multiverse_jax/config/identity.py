"""The part of a config that identifies a run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config.checks import merged_config, without_imports
from multiverse_jax.config.fields import COMMON_FIELDS, fields_of, flatten
from multiverse_jax.models.names import is_built_in


def affects_results(name: str) -> bool:
    """Whether a field counts in a run's identity. All the fields of a trunk do."""
    return name not in COMMON_FIELDS or COMMON_FIELDS[name].affects_results


def deciding_fields(config: ConfigDict) -> dict[str, Any]:
    """The fields that affect results and differ from their defaults, by dotted name.

    Leaving defaults out keeps a run's identity when a later release adds a field. The defaults
    of a user's trunk can change, so its fields always count.
    """
    fields = fields_of(config)
    always = () if is_built_in(config.model.name) else ("model.",)
    return {
        name: value
        for name, value in used_fields(config).items()
        if affects_results(name) and (value != fields[name].default or name.startswith(always))
    }


def used_fields(config: ConfigDict) -> dict[str, Any]:
    """The values by dotted name, without those that another field switches off."""
    unused: tuple[str, ...] = ("multiverse.",) if config.multiverse.copies == 1 else ()
    unused += ("train.epochs",) if config.train.steps else ()
    return {
        name: value
        for name, value in flatten(config).items()
        if name == "multiverse.copies" or not name.startswith(unused)
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One phrase for each field that differs between two results of `deciding_fields`."""
    before, after = (flatten(merged_config(without_imports(each))) for each in (old, new))
    return [
        f"{name} was {json.dumps(before[name])}, now {json.dumps(after[name])}"
        for name in before
        if name in after and before[name] != after[name]
    ]


def without_paths(config: ConfigDict) -> ConfigDict:
    """A copy fit to hand to someone else: it names none of the author's folders."""
    paths = ["data.path", "data.cache_dir", "data.target_path", "data.pairs", "finetune.model"]
    paths += ["distill.teacher", "distill.teacher_config", "distill.images"]
    paths += ["data.image_folder"] * Path(config.data.image_folder).is_absolute()
    return merged_config(config, dict.fromkeys(paths, ""))
