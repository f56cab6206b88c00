"""The files behind the worst mistakes, and the training labels that are most likely wrong."""

from collections.abc import Mapping
from pathlib import PurePath

import numpy as np

from multiverse_jax.errors import printable
from multiverse_jax.reporting import galleries
from multiverse_jax.reporting.class_labels import ClassLabels
from multiverse_jax.reporting.page import Picture, Section, Table

Arrays = Mapping[str, np.ndarray]


def files_table(arrays: Arrays, split: str, count: int, data_path: str) -> Table:
    """The first `count` images of a split's review, numbered as their pictures are."""
    rows = [
        (
            number,
            printable(_short_path(str(arrays["review_path"][row]), data_path)),
            arrays["class_names"][arrays["review_label"][row]],
            arrays["class_names"][arrays["review_rival"][row]],
        )
        for number, row in enumerate(_rows(arrays, split, count), 1)
    ]
    header = "No.", "Image", "Label", "Likeliest other class"
    return Table(header, rows, "The run folder's mistakes.csv lists more, with whole paths.")


def suspect_classes(arrays: Arrays) -> list[int]:
    rows = _rows(arrays, "train", len(arrays["suspect_images"]))
    return [*arrays["review_label"][rows].tolist(), *arrays["review_rival"][rows].tolist()]


def suspects_section(arrays: Arrays, labels: ClassLabels, data_path: str | None) -> Section:
    """Without `data_path`, the files are not named."""
    images = arrays["suspect_images"]
    rows = _rows(arrays, "train", len(images))
    own, rival = arrays["review_label_probability"][rows], arrays["review_rival_probability"][rows]
    short = labels.in_figure(set(suspect_classes(arrays)))
    texts = [
        f"Label: {short[arrays['review_label'][row]]}\nOr: {short[arrays['review_rival'][row]]}\n"
        f"{own[i]:.0%} to {rival[i]:.0%} (no. {i + 1})"
        for i, row in enumerate(rows)
    ]
    text = (
        "The training images whose labels the model believes least. Wrong labels gather here, "
        "among images that are merely hard."
    )
    if (own > rival).all():
        text += " The model agrees with every training label, but it may have learnt them by heart."
    caption = "Each with its label, the likeliest other class, and the probabilities of the two."
    picture = Picture("suspects", galleries.captioned_images(images, texts), caption)
    tables = [] if data_path is None else [files_table(arrays, "train", len(images), data_path)]
    return Section("Labels to check", text, pictures=[picture], closing_tables=tables)


def _rows(arrays: Arrays, split: str, count: int) -> list[int]:
    return np.flatnonzero(arrays["review_split"] == split)[:count].tolist()


def _short_path(name: str, data_path: str) -> str:
    """Reports get passed on, so the folders above the data stay out."""
    path, data = PurePath(name), PurePath(data_path)
    for start in (data, data.parent) if data_path else ():
        if path.is_relative_to(start):
            return path.relative_to(start).as_posix()
    return "/".join(path.parts[-2:])
