"""Decoded data, as training and evaluation see it."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from multiverse_jax.data.learnt import Learnt, Pictures
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.data.sources.source import Source


def evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced rows among `count`.

    >>> evenly(10, 4).tolist(), evenly(2, 4).tolist()
    ([0, 3, 6, 9], [0, 1])
    """
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Labelled images."""

    images: np.ndarray  # uint8 (N, H, W, C), usually a read-only memory map
    labels: np.ndarray  # int32 (N,)
    _: dataclasses.KW_ONLY
    groups: np.ndarray | None = None  # (N,), equal for related images. None if none are related.

    def __len__(self) -> int:
        return len(self.labels)

    def spread(self, most: int) -> "Split":
        """Up to `most` of the images, evenly spaced."""
        return self.take(evenly(len(self), most))

    @property
    def group_numbers(self) -> np.ndarray:
        """`groups`, in which each image is its own if none are related."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def take(self, rows: np.ndarray) -> "Split":
        groups = None if self.groups is None else self.groups[rows]
        return Split(self.images[rows], self.labels[rows], groups=groups)

    def with_relatives(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of images, widened to their whole groups."""
        return chosen if self.groups is None else np.isin(self.groups, self.groups[chosen])


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """A verification protocol. Every array has one entry for each pair."""

    first: np.ndarray  # rows of `Target.images`
    second: np.ndarray
    same: np.ndarray
    folds: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Images of classes that were not trained on. `pairs` is None without a pairs file."""

    images: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    pairs: Pairs | None = None
    pictures: Pictures | None = None  # The same images, decoded again at any geometry.


@dataclasses.dataclass(frozen=True)
class Lineage:
    """How a model recognises its training data later, wherever that has moved.

    Attributes:
        fingerprint: Of the files.
        digest: Of the decoded splits.
        class_names: All the data's classes, held-out ones included.
        own_copy: Whether the user supplied the data, so that no download can stand in for it.
        unscored: The hashes of the held-out images that an earlier model had learnt.
    """

    fingerprint: str = ""
    digest: str = ""
    class_names: Sequence[str] = ()
    own_copy: bool = True
    unscored: Sequence[int] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Places:
    """Where a split's images are stored: their `rows` in the source's split `stored`.

    `paths` has an entry for each image of that split, which is empty if the image is no file.
    """

    stored: str
    rows: np.ndarray
    paths: Sequence[str] = ()

    def name(self, row: int) -> str:
        place = int(self.rows[row])
        return (self.paths[place] if self.paths else "") or f"row {place} of x_{self.stored}"


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Everything a run reads. `digest` identifies the decoded content, wherever it came from.

    `learnt` is the record that a model of this data gets. `warnings` tell of what may spoil
    training or its scores, and `notes` of what else was found. `places` say where each image is in
    the `source`, from which it can be decoded again at another size.
    """

    train: Split
    validation: Split | None
    test: Split | None
    target: Target | None
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    digest: str
    lineage: Lineage
    learnt: Learnt
    stored_sizes: str = ""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    places: Mapping[str, Places] = dataclasses.field(default_factory=dict)
    source: Source | None = None

    def name_of(self, split: str, row: int) -> str:
        """An image's path, or else where the user finds it."""
        places = self.places.get(split)
        # A study may have put other images in a split's place.
        known = places and len(places.rows) == len(getattr(self, split))
        return places.name(row) if places and known else f"{split} image {row}"
