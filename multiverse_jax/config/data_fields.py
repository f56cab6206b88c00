"""The fields of a config's `data` section. A released default never changes."""

import re
from typing import Any

from multiverse_jax import rules
from multiverse_jax.data.preprocessing import FITS, FULL_RANGE
from multiverse_jax.rules import Field, Rule, one_of, real, whole


def _data_name(value: Any) -> str:
    if not re.fullmatch(r"digits|svhn|cifar10|cifar100|custom|tfds:.+", str(value)):
        raise ValueError(value)
    return value


def _pixel_range(value: Any) -> tuple[int, int]:
    ends = (
        re.findall(r"[^\s,()\[\]]+", re.sub(r"(?<=\d)-", ",", value))
        if isinstance(value, str)
        else value
    )
    if not isinstance(ends, list | tuple):
        raise ValueError(value)
    low, high = map(whole(*FULL_RANGE).convert, ends)
    if low >= high:
        raise ValueError(value)
    return low, high


_PIXEL_RANGE = Rule("a low and a higher level from 0 to 65535, such as 0,4095", _pixel_range)
_DATA_NAME = Rule("digits, svhn, cifar10, cifar100, custom or tfds:NAME", _data_name)
# The data's digest stands for whatever a path leads to, and for the way that is read.
_PATH = Field("", rules.PATH, affects_results=False)
_READING = Field("", rules.TEXT, affects_results=False)

DATA_FIELDS = {
    "data.name": Field("digits", _DATA_NAME, affects_results=False),
    "data.path": _PATH,
    "data.cache_dir": _PATH,
    "data.path_column": _READING,
    "data.label_column": _READING,
    "data.split_column": _READING,
    "data.image_folder": _READING,
    "data.class_depth": Field(0, whole(0, 16), affects_results=False),
    "data.full_class_names": Field(False, rules.BOOLEAN, affects_results=False),
    "data.extra": Field(False, rules.BOOLEAN),
    "data.skip_damaged": Field(False, rules.BOOLEAN, affects_results=False),
    "data.validation_fraction": Field(0.1, rules.FRACTION),
    "data.test_fraction": Field(0.2, rules.FRACTION),
    "data.train_limit": Field(0, whole(0)),
    "data.image_size": Field(0, whole(0, 1024)),
    "data.largest_size": Field(0, whole(0, 1024), affects_results=False),
    "data.channels": Field(0, one_of(0, 1, 3)),
    "data.crop": Field(1.0, real("a fraction above 0 and at most 1", lambda x: 0 < x <= 1)),
    "data.fit": Field("crop", one_of(*FITS)),
    "data.pixel_range": Field(FULL_RANGE, _PIXEL_RANGE),
    "data.standardize": Field("channel", one_of("channel", "image")),
    "data.whiten": Field(False, rules.BOOLEAN),
    "data.orientations": Field(1, one_of(1, 4, 8)),
    "data.target_classes": Field((), rules.CLASSES),
    "data.tuning_classes": Field((), rules.CLASSES),
    "data.target_path": _PATH,
    "data.target_crop": Field(0.0, real("a fraction from 0 to 1", lambda x: 0 <= x <= 1)),
    "data.pairs": _PATH,
}
