"""What a run takes over from its starting model and its teacher, and so may not be scored on."""

import contextlib
import dataclasses

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.learnt import Learnt, hashes_of
from multiverse_jax.data.sources.locate import locate
from multiverse_jax.data.sources.source import TIDYING_FIELDS
from multiverse_jax.data.target import refuse_overlap, unlearnt_target
from multiverse_jax.data.views import split_pictures
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Model

_FRACTIONS = "validation_fraction", "test_fraction"
_FOR_OWN_IMAGES = "grouping", "group_column", "group_pattern", *TIDYING_FIELDS


def inheriting(dataset: Dataset, model: Model, role: str, data: ConfigDict) -> Dataset:
    """With the record of `model`, and without the held-out images that it has learnt.

    `role` is what messages call the model, and `data` is the run's data section.
    """
    record = model.bequest
    if data.skip_learnt:
        if not record.marks:
            _refuse_other_splits(model, role, dataset, data)
        for name in ("validation", "test"):
            if name in dataset.places:
                dataset = _without_learnt(dataset, name, record, role, data)
        if target := dataset.target:
            refuse_overlap(record.classes, target)
            dataset = dataclasses.replace(dataset, target=unlearnt_target(target, record))
    return dataclasses.replace(dataset, learnt=record | dataset.learnt)


def _without_learnt(
    dataset: Dataset, name: str, record: Learnt, role: str, data: ConfigDict
) -> Dataset:
    split, places = getattr(dataset, name), dataset.places[name]
    pictures = split_pictures(dataset, name, data)
    learnt = record.among(pictures, len(split))
    if learnt.any():
        # A published set may have a picture in two splits, and keeps those splits all the same.
        learnt &= ~dataset.learnt.among(pictures, len(split))
    if not (learnt := split.with_relatives(learnt)).any():
        return dataset
    if learnt.all():
        raise UserError(
            f"The {role} has learnt all {len(split):,} {name} images, or their relatives, so the "
            f"{name} error would be too low. Add images that it has not seen, or use another model."
        )
    note = (
        f"Left out {learnt.sum():,} of the {len(split):,} {name} images, since the {role} has "
        "learnt them or their relatives"
    )
    unscored = (*dataset.lineage.unscored, *hashes_of(split.images[learnt]).tolist())
    return dataclasses.replace(
        dataset,
        **{name: split.take(~learnt)},
        places={**dataset.places, name: dataclasses.replace(places, rows=places.rows[~learnt])},
        lineage=dataclasses.replace(dataset.lineage, unscored=unscored),
        warnings=(*dataset.warnings, note),
    )


def _refuse_other_splits(model: Model, role: str, dataset: Dataset, data: ConfigDict) -> None:
    """A model without a record, such as the zoo's, still knows its own data."""
    theirs, fields = model.config.data, _FRACTIONS + _FOR_OWN_IMAGES * (data.name == "custom")
    differing = [field for field in fields if theirs[field] != data[field]]
    if not (differing and model.lineage.fingerprint):
        return
    fingerprints = {dataset.lineage.fingerprint}
    if data.name == "custom" and data.path:
        # The same files have another fingerprint if they are read otherwise.
        with contextlib.suppress(UserError):
            fingerprints.add(locate(data.path, theirs, training=True).fingerprint)
    if model.lineage.fingerprint in fingerprints:
        flags = " ".join(f"--config.data.{field}={theirs[field]}" for field in differing)
        raise UserError(
            f"The {role} was trained on other splits of this data, so it may have learnt images "
            f"that this run is scored on. Train it again, or take its splits with {flags}."
        )
