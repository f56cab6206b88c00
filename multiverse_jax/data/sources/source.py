"""What every reader returns: labelled images that have been found, but not yet decoded."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from multiverse_jax.data.images import AnyImage
from multiverse_jax.errors import UserError

SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "test": "test",
    "testing": "test",
}


@dataclasses.dataclass(frozen=True)
class Part:
    """Some `rows` of stored images, and the label of each of those rows.

    If the images are files of a folder or a table, `short_names` has the end of their paths,
    which stays the same wherever the data is moved. If a table says which thing each image shows,
    `group_names` has that, or "" where it does not. Both have an entry for each of `images`.
    Once related images have been found, `groups` has for each a number that they share.
    """

    images: Sequence[AnyImage]
    rows: np.ndarray
    labels: np.ndarray
    short_names: Sequence[str] = ()
    group_names: Sequence[str] = ()
    groups: np.ndarray | None = None

    @classmethod
    def whole(
        cls, images: Sequence[AnyImage] | np.ndarray, labels: np.ndarray, names: Sequence[str] = ()
    ) -> "Part":
        return cls(images, np.arange(len(labels)), labels, names)  # type: ignore[arg-type]

    def take(self, chosen: np.ndarray, labels: np.ndarray | None = None) -> "Part":
        """The chosen rows, with new labels if those are given."""
        labels = self.labels[chosen] if labels is None else labels
        return dataclasses.replace(self, rows=self.rows[chosen], labels=labels)


@dataclasses.dataclass(frozen=True)
class Listing:
    """Parts by split, such as "train" or "test". Data without splits is all "train".

    Attributes:
        named: False if the data gives its classes no names, so that these are just the labels.
        warnings: What was left out. The cache keeps these, to repeat them when it is reopened.
    """

    parts: Mapping[str, Part]
    class_names: tuple[str, ...]
    named: bool = True
    warnings: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Source:
    """Data that has been located. It is read only if the cache lacks its `fingerprint`."""

    kind: str  # digits, svhn, cifar10, cifar100, arrays, files or tfds
    name: str  # for messages
    fingerprint: str
    read: Callable[[], Listing]

    @functools.cached_property
    def listing(self) -> Listing:
        return self.read()


@dataclasses.dataclass(frozen=True)
class Hints:
    """The config fields that say how to read a folder or a table.

    They were written for the training data, and only there are they `binding`. Other data follows
    them as far as they fit.
    """

    path_column: str = ""
    label_column: str = ""
    split_column: str = ""
    image_folder: str = ""
    class_depth: int = 0
    full_class_names: bool = False
    skip_masks: bool = False
    merge_spellings: bool = False
    folder_splits: bool = False
    grouping: bool = False
    group_column: str = ""
    binding: bool = True

    @property
    def for_tables(self) -> bool:
        return any((self.path_column, self.label_column, self.split_column, self.image_folder))

    @property
    def for_folders(self) -> bool:
        return bool(self.class_depth or self.full_class_names)


# The fields of a config's `data` section that `Hints` holds.
READING_FIELDS = [field.name for field in dataclasses.fields(Hints) if field.name != "binding"]
# Those that matter also where nothing is trained.
HINT_FIELDS = [name for name in READING_FIELDS if name not in ("grouping", "group_column")]
# The switches by which the same files may be listed otherwise.
TIDYING_FIELDS = "skip_masks", "merge_spellings", "folder_splits"


def words_of(name: str) -> list[str]:
    """
    >>> words_of("seg_train"), words_of("TestImages2017"), words_of("trainset")
    (['seg', 'train'], ['test', 'images'], ['train', 'set'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|(set|data)$)", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def split_in(name: str) -> str | None:
    """The one split that a word of a name spells.

    >>> [split_in(name) for name in ("Validation Data", "strain", "train_test")]
    ['validation', None, None]
    """
    splits = {SPLIT_SPELLINGS[word] for word in words_of(name) if word in SPLIT_SPELLINGS}
    return splits.pop() if len(splits) == 1 else None


def check_labels(labels: np.ndarray, images: int, classes: int, name: str) -> np.ndarray:
    """Returns one int32 in range(classes) for each image, or says what is wrong."""
    if labels.shape not in ((images,), (images, 1)):
        remedy = "For one-hot rows use y.argmax(1)." if labels.ndim == 2 else "Give one per image."
        raise UserError(f"{name} has labels of shape {labels.shape} for {images} images. {remedy}")
    labels = labels.reshape(images)
    if labels.dtype.kind not in "biuf":
        raise UserError(f"{name} has labels of type {labels.dtype}. Use whole numbers.")
    wrong = ~((labels >= 0) & (labels < classes) & (labels == np.floor(labels)))
    if wrong.any():
        row = int(wrong.argmax())
        raise UserError(
            f"{name} has the label {labels[row]} in row {row}, which is out of range. "
            f"Labels must be whole numbers from 0 to {classes - 1:,}."
        )
    return labels.astype(np.int32)
