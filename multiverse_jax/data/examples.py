"""Labelled images that are used as they are: neither split nor decoded into the cache."""

import collections
import logging
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.data.archives import unpacked
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.image_files import LeftOut, walk
from multiverse_jax.data.sources.locate import locate
from multiverse_jax.data.sources.masks import masks_among
from multiverse_jax.data.sources.named_files import NO_LABEL, class_name, label_key
from multiverse_jax.data.splitting import evaluation_part
from multiverse_jax.errors import UserError, explain_os_errors, listed
from multiverse_jax.storage import user_path

logger = logging.getLogger(__name__)


def labelled_examples(data: Any, config: ConfigDict) -> tuple[list[Any], list[str]]:
    """The images of whatever `data.path` takes, and their classes. Of splits, the training one."""
    if not isinstance(data, str | os.PathLike | Mapping):
        raise UserError("These images need their classes: give `labels`, with one for each image.")
    try:
        source = locate(data, config)
    except UserError as error:
        if isinstance(data, Mapping):
            raise
        path = unpacked(user_path(data).absolute(), root := cache_root(config.cache_dir))
        if not (images := _all_in_one_folder(path)):
            raise
        if (folder := Path(images[0]).parent) == path:
            raise UserError(f"{error} If they are all of one class, give --label=NAME.") from error
        if config.skip_masks and (masks := masks_among(images, root)):
            logger.warning("Left out, as masks of other images: %s.", listed(sorted(masks), 3))
            images = [image for image in images if image not in masks]
        return images, [class_name(folder.name)] * len(images)
    part = source.listing.parts.get("train") or evaluation_part(source)
    names = source.listing.class_names
    return [part.images[row] for row in part.rows.tolist()], [names[n] for n in part.labels]


def label_names(labels: Any, images: Sequence[Any]) -> list[str]:
    """From a name or a number for each image, in order or by path, or one for them all."""
    count = len(images)
    if isinstance(labels, Set):
        raise UserError("A set of labels has no order. Give a list, with one for each image.")
    if isinstance(labels, Mapping):
        labels = _looked_up(labels, images)
    elif isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels] * count
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(labels) != count:
        raise UserError(f"There are {len(labels):,} labels for {count:,} images. Give one each.")
    for label in labels:
        if not isinstance(label, str | numbers.Integral) or str(label).strip() in NO_LABEL:
            raise UserError(f"A label must be a name or a whole number, not {label!r:.40}.")
    return [class_name(str(label)) for label in labels]


def _looked_up(labels: Mapping[Any, Any], images: Sequence[Any]) -> list[Any]:
    """A key is an image's path or, if no other image has the same, its file's name."""
    if not all(isinstance(path, str | os.PathLike) for path in (*labels, *images)):
        raise UserError(
            "A dict of labels must go from each image's path to its class. For other images, give "
            "a list with one label for each."
        )
    by_path = {user_path(key).resolve(): label for key, label in labels.items()}
    by_name = {os.fspath(key): label for key, label in labels.items()}
    paths = [user_path(image) for image in images]
    counts = collections.Counter(path.name for path in paths)
    found = []
    for path in paths:
        if (real := path.resolve()) in by_path:
            found.append(by_path[real])
        elif path.name in by_name and counts[path.name] == 1:
            found.append(by_name[path.name])
        else:
            raise UserError(
                f"The dict of labels lacks {listed([str(path)])}. It must go from each image's "
                "path to its class."
            )
    return found


def spelt_as(classes: Sequence[str], labels: Sequence[str], usual: Mapping[str, str]) -> list[str]:
    r"""Each label as it is spelt among a model's `classes`, or else in `usual`.

    >>> spelt_as(["Mug"], ["mug\u200b", "PEN", "cup"], {"PEN": "pen"})
    ['Mug', 'pen', 'cup']
    """
    exact, by_key = set(classes), {label_key(name): name for name in reversed(classes)}
    alike = {label: by_key.get(label_key(label)) for label in set(labels) - exact}
    if respelt := sorted(f"{label!r} as {name!r}" for label, name in alike.items() if name):
        logger.warning("The model has these classes in another spelling: %s.", listed(respelt, 4))
    return [x if x in exact else alike[x] or usual.get(x, x) for x in labels]


def _all_in_one_folder(path: Path) -> list[str]:
    """The images below a folder if they make just one class, which is too few for training."""
    if not path.is_dir():
        return []
    with explain_os_errors(f"read {path}", "Check the path and its permissions."):
        images = walk(path, left_out := LeftOut())
    folders = {Path(image).parent for image in images}
    has_tables = any(p.lower().endswith((".csv", ".tsv")) for ps in left_out.values() for p in ps)
    return images if len(folders) == 1 and not has_tables else []
