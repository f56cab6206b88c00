"""A model's outputs for any number of image files, in bounded memory."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm.auto import tqdm

from multiverse_jax.data.inputs import FileImages
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import CopyRule, Model

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Outputs:
    """For a batch of files, a row each."""

    paths: list[str]
    embeddings: np.ndarray
    probabilities: np.ndarray


class FileReader:
    """Runs a model over files. One that cannot be read is reported, and counted in `failures`."""

    def __init__(self, model: Model, copies: CopyRule = "weights") -> None:
        self.model, self.copies, self.failures = model, copies, 0

    def outputs(self, files: Sequence[str]) -> Iterator[Outputs]:
        images, first = FileImages(files, self.model.preprocessing), 0
        with tqdm(total=len(files), unit=" images", delay=1, mininterval=1) as bar:
            for embeddings, log_p in self.model.batches(images, self.copies):
                rows = np.arange(first, first + len(log_p))
                good = np.array([row not in images.problems for row in rows])
                for row in rows[~good]:
                    logger.warning("Cannot read %s.", images.problems[row])
                self.failures += int((~good).sum())
                first += len(rows)
                bar.update(len(rows))
                if good.any():
                    paths = [files[row] for row in rows[good]]
                    yield Outputs(paths, embeddings[good], np.exp(log_p[good]))
        if len(images.problems) == len(files):
            raise UserError("None of the images could be read.")

    def raise_if_any_failed(self) -> None:
        if self.failures:
            raise UserError(f"{self.failures:,} file(s) could not be read. The others are done.")
