"""The fields of a config's `data` section. A released default never changes."""

import re
from typing import Any

from multiverse_jax import rules
from multiverse_jax.rules import Field, Rule, one_of, real, whole


def _data_name(value: Any) -> str:
    if not re.fullmatch(r"digits|svhn|cifar10|cifar100|custom|tfds:.+", str(value)):
        raise ValueError(value)
    return value


_DATA_NAME = Rule("digits, svhn, cifar10, cifar100, custom or tfds:NAME", _data_name)
# The data's digest stands for whatever a path leads to.
_PATH = Field("", rules.PATH, affects_results=False)

DATA_FIELDS = {
    "data.name": Field("digits", _DATA_NAME, affects_results=False),
    "data.path": _PATH,
    "data.cache_dir": _PATH,
    "data.extra": Field(False, rules.BOOLEAN),
    "data.skip_damaged": Field(False, rules.BOOLEAN, affects_results=False),
    "data.validation_fraction": Field(0.1, rules.FRACTION),
    "data.test_fraction": Field(0.2, rules.FRACTION),
    "data.train_limit": Field(0, whole(0)),
    "data.image_size": Field(0, whole(0, 1024)),
    "data.largest_size": Field(0, whole(0, 1024), affects_results=False),
    "data.channels": Field(0, one_of(0, 1, 3)),
    "data.crop": Field(1.0, real("a fraction above 0 and at most 1", lambda x: 0 < x <= 1)),
    "data.standardize": Field("channel", one_of("channel", "image")),
    "data.target_classes": Field((), rules.CLASSES),
    "data.tuning_classes": Field((), rules.CLASSES),
    "data.target_path": _PATH,
    "data.target_crop": Field(0.0, real("a fraction from 0 to 1", lambda x: 0 <= x <= 1)),
    "data.pairs": _PATH,
}
