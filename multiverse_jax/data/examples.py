"""Labelled images that are used as they are: neither split nor decoded into the cache."""

import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.data.image_files import LeftOut, walk
from multiverse_jax.data.sources.locate import locate
from multiverse_jax.data.sources.named_files import NO_LABEL, class_name
from multiverse_jax.data.splitting import evaluation_part
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.storage import user_path


def labelled_examples(data: Any, config: ConfigDict) -> tuple[list[Any], list[str]]:
    """The images of whatever `data.path` takes, and their classes. Of splits, the training one."""
    if not isinstance(data, str | os.PathLike | Mapping):
        raise UserError("These images need their classes: give `labels`, with one for each image.")
    try:
        source = locate(data, config)
    except UserError as error:
        if isinstance(data, Mapping):
            raise
        if not (images := _all_in_one_folder(path := user_path(data).absolute())):
            raise
        if (folder := Path(images[0]).parent) == path:
            raise UserError(f"{error} If they are all of one class, give --label=NAME.") from error
        return images, [class_name(folder.name)] * len(images)
    part = source.listing.parts.get("train") or evaluation_part(source)
    names = source.listing.class_names
    return [part.images[row] for row in part.rows.tolist()], [names[n] for n in part.labels]


def label_names(labels: Any, count: int) -> list[str]:
    """From a name or a number for each of `count` images, or one for them all."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels] * count
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(labels) != count:
        raise UserError(f"There are {len(labels):,} labels for {count:,} images. Give one each.")
    for label in labels:
        if not isinstance(label, str | numbers.Integral) or str(label).strip() in NO_LABEL:
            raise UserError(f"A label must be a name or a whole number, not {label!r:.40}.")
    return [class_name(str(label)) for label in labels]


def _all_in_one_folder(path: Path) -> list[str]:
    """The images below a folder if they make just one class, which is too few for training."""
    if not path.is_dir():
        return []
    with explain_os_errors(f"read {path}", "Check the path and its permissions."):
        images = walk(path, left_out := LeftOut())
    folders = {Path(image).parent for image in images}
    has_tables = any(p.lower().endswith((".csv", ".tsv")) for ps in left_out.values() for p in ps)
    return images if len(folders) == 1 and not has_tables else []
