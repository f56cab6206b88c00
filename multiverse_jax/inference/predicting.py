"""A model's outputs for any number of images, in bounded memory."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from tqdm.auto import tqdm

from multiverse_jax.data.image_files import expand
from multiverse_jax.data.inputs import FileImages, as_images, is_picture, is_pixel_array
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import CopyRule, Images, Model

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    """For a batch of images, a row each. `rows` are their positions among those given."""

    paths: list[str | int]
    embeddings: np.ndarray
    probabilities: np.ndarray
    rows: np.ndarray


def listed_images(images: Images) -> Sequence[Images]:
    """One item for each image, with every folder replaced by the images in and below it."""
    if is_pixel_array(images):
        return images
    items = list(images) if isinstance(images, Iterable) and not is_picture(images) else [images]
    if not items:
        raise UserError("No images were given.")
    if all(map(is_path, items)):
        return expand(items)
    return [found for item in items for found in (expand([item]) if is_path(item) else [item])]


class ImageReader:
    """Runs a model over images. A file that cannot be read is reported and counted."""

    def __init__(self, model: Model, copies: CopyRule = "weights") -> None:
        self.model, self.copies, self.failures = model, copies, 0

    def outputs(self, items: Sequence[Images], may_all_fail: bool = False) -> Iterator[Outputs]:
        """`items` come from `listed_images`."""
        images, first, failed_before = as_images(items, self.model.preprocessing), 0, self.failures
        with tqdm(total=len(images), unit=" images", delay=1, mininterval=1) as bar:
            for embeddings, log_p in self.model.batches(images, self.copies):
                problems = images.problems if isinstance(images, FileImages) else {}
                rows = np.arange(first, first + len(log_p))
                good = np.array([row not in problems for row in rows], bool)
                for row in rows[~good]:
                    logger.warning("Cannot read %s.", problems[row])
                self.failures += int((~good).sum())
                first += len(rows)
                bar.update(len(rows))
                if good.any():
                    paths = [name_of(items, n) for n in rows[good].tolist()]
                    yield Outputs(paths, embeddings[good], np.exp(log_p[good]), rows[good])
        if self.failures - failed_before == len(images) and not may_all_fail:
            raise UserError("None of the images could be read.")


def name_of(items: Sequence[Images], row: int) -> str | int:
    """An image that has no path is known by its position."""
    return items[row] if is_path(items[row]) else row


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)
