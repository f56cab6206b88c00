"""The way of a request to a run that can be compiled: list, survey, resolve, split and decode."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.loading import decode_dataset, training_source
from multiverse_jax.data.survey import Survey, geometry_of, survey_of
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import Identity
from multiverse_jax.training.distilling import Teacher, Teaching, load_teacher, teaching_by
from multiverse_jax.training.finetuning import former_base_digest, load_base, standardised_like
from multiverse_jax.training.inheriting import inheriting
from multiverse_jax.training.matching import load_matched
from multiverse_jax.training.resolve import resolve
from multiverse_jax.training.warm_start import in_grey


@dataclasses.dataclass(frozen=True)
class Setup:
    """A resolved config and all that it refers to.

    Attributes:
        untaught: The dataset as it is without a teacher, which may have learnt some of it.
        survey: What its choices were made from.
        base: The model that is fine-tuned, if there is one.
        teaching: What a student learns from, if the config has a teacher.
        matched: The model whose embedding it learns, if there is one.
    """

    config: ConfigDict
    dataset: Dataset
    untaught: Dataset
    survey: Survey
    base: Model | None = None
    teaching: Teaching | None = None
    matched: Model | None = None

    @functools.cached_property
    def identity(self) -> Identity:
        former = {}
        if self.base:
            former[former_base_digest(self.base)] = self.config.finetune.digest
        if self.teaching:
            former[self.teaching.teacher.former_digest] = self.config.distill.digest
        return Identity.of(self.config, self.dataset, former)

    @property
    def total_steps(self) -> int:
        """A student's epoch takes in its unlabelled images too."""
        train, extras = self.config.train, len(self.teaching.extras) if self.teaching else 0
        return train.steps or train.epochs * (
            (len(self.dataset.train) + extras) // train.batch_size
        )

    def for_config(self, request: ConfigDict) -> "Setup":
        """For any request with the same data and the same model to start from."""
        # Whether a warm start is used depends on the request's own trunk.
        base = self.base if self.base and request.finetune.model else load_base(request)
        matched = load_matched(request)
        teacher = load_teacher(request, self.survey.class_names)
        config = resolve(request, self.survey, base, teacher, matched)
        same_start = config.finetune.digest == self.config.finetune.digest
        if geometry_of(config.data) != geometry_of(self.config.data) or not same_start:
            # Its trunk needs larger images, or is not the one that the warm start is for.
            return set_up(request)
        return dataclasses.replace(self, config=config, matched=matched).taught_by(teacher)

    def taught_by(self, teacher: Teacher | None) -> "Setup":
        dataset, data, teaching = self.untaught, self.config.data, None
        if self.matched:
            dataset = inheriting(dataset, self.matched, "matched model", data)
        if teacher:
            dataset = inheriting(dataset, teacher.model, "teacher", data)
            teaching = teaching_by(teacher, data, dataset)
        return dataclasses.replace(self, dataset=dataset, teaching=teaching)


def set_up(request: ConfigDict, arrays: Mapping[str, np.ndarray] | None = None) -> Setup:
    """`arrays` is the data, if it is given in memory. It uses no device."""
    base, matched = load_base(request), load_matched(request)
    source = training_source(request.data, arrays)
    survey = survey_of(source, request.data)
    teacher = load_teacher(request, survey.class_names)
    config = resolve(request, survey, base, teacher, matched)
    dataset = decode_dataset(source, config.data)
    if base and config.data.channels < base.preprocessing.channels:
        base = in_grey(base)
    if base:
        dataset = inheriting(standardised_like(base, dataset), base, "starting model", config.data)
    return Setup(config, dataset, dataset, survey, base, matched=matched).taught_by(teacher)
