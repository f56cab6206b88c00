"""A trained network with all that is needed to use it."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Lineage
from multiverse_jax.data.inputs import as_images, refuse_unreadable
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.strangers import KnownRule
from multiverse_jax.inference.enrolment import Enrolment
from multiverse_jax.inference.forward import (
    Inputs,
    Method,
    embed_and_classify,
    forward_batches,
    with_each_head,
)
from multiverse_jax.models.classifier import Classifier, Variables, build_model, variable_shapes
from multiverse_jax.models.weights import count_params

# An array (N, H, W, C), or one or more paths, open files, Pillow images or arrays.
Images = Any
# "weights", "probabilities", the copy that every layer uses, or a copy for each layer by name.
CopyRule = str | int | Mapping[str, int]

# Averaging probabilities takes one pass through the network for each path under the head.
MOST_AVERAGED_PATHS = 256


def refuse_probabilities(copies: CopyRule) -> None:
    if copies == "probabilities":
        raise UserError("Embeddings have no probabilities. Use averaged weights or one path.")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `train` and `load` return.

    Images are uint8 arrays (N, H, W, C), paths, open files or Pillow images. `copies` says how
    layers with copies are used:

    - "weights": their averaged weights, at the cost of an ordinary network.
    - "probabilities": the mean over all paths of the probabilities (Eq. 4 of Littwin and Wolf).
    - a number, or a dict from layer name to number: that one path.

    Attributes:
        config: Its architecture as it is now, and the settings that it was trained with.
        variables: For `classifier.apply`.
        class_names: In the order of the probabilities.
        preprocessing: The size of its input and how that is standardised.
        lineage: How it recognises its training data.
        threshold: The cosine above which two embeddings are of one class, if it had a target.
        file: The model file that it was read from, if any.
        folder: The run folder that it came from, if any.
        result: That run's `result.json`, or what `cut` or `enroll` did. None at another depth.
        known_rule: What `is_known` goes by.
        enrolment: What `enroll` remembers, if it made this model.
    """

    config: ConfigDict
    variables: Variables
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    lineage: Lineage = dataclasses.field(default_factory=Lineage)
    threshold: float | None = None
    file: Path | None = None
    folder: Path | None = None
    result: Mapping[str, Any] | None = None
    known_rule: KnownRule | None = None
    enrolment: Enrolment | None = None

    def __repr__(self) -> str:
        return (
            f"Model({self.config.model.name}, {len(self.class_names)} classes, "
            f"{self.num_params:,} parameters, images {self.preprocessing.image_shape})"
        )

    @functools.cached_property
    def classifier(self) -> Classifier:
        """The Flax module. It computes in float32, whatever the precision of training."""
        return build_model(self.config, len(self.class_names)).clone(dtype="float32")

    @property
    def files(self) -> list[Path]:
        """What no output may replace."""
        return [self.file] if self.file else []

    @property
    def params(self) -> Mapping[str, Any]:
        """The weights. Kernels and biases have an axis for their copies."""
        return self.variables["params"]

    @property
    def num_params(self) -> int:
        """The number of parameters as deployed, with one copy of each layer."""
        return count_params(self.params, self.classifier.copies)

    @property
    def embedding_size(self) -> int:
        return self.params["head"]["kernel"].shape[1]

    def predict(self, images: Images, copies: CopyRule = "weights") -> np.ndarray:
        """Probabilities (N, classes)."""
        inputs = as_images(images, self.preprocessing)
        found = np.concatenate([log_p for _, log_p in self.batches(inputs, copies)])
        refuse_unreadable(inputs)
        return np.exp(found)

    def embed(self, images: Images, copies: CopyRule = "weights") -> np.ndarray:
        """The representation (N, D) that the head sees."""
        inputs = as_images(images, self.preprocessing)
        found = self.embed_decoded(inputs, copies)
        refuse_unreadable(inputs)
        return found

    def is_known(self, images: Images) -> np.ndarray:
        """For each image, whether it is near enough to one of the classes to be of it."""
        return self.rule_for("weights").accepts(self.embed(images))

    def rule_for(self, copies: CopyRule) -> KnownRule:
        if not self.known_rule:
            raise UserError(
                "This model has no rule for unknown images: it was trained without one, or its "
                "embedding has changed since. Train it again, or `enroll` examples of its classes."
            )
        if not self.embeds_as_averaged(copies):
            raise UserError("The rule for unknown images holds for averaged weights only.")
        return self.known_rule

    def embeds_as_averaged(self, copies: CopyRule) -> bool:
        return copies == "weights" or self.classifier.copies.keys() <= {"head"}

    def with_other_embedding(self, **changes: Any) -> "Model":
        """With these attributes replaced, and without all that was measured on its embeddings."""
        measured: dict[str, Any] = dict.fromkeys(("threshold", "result", "known_rule", "enrolment"))
        return dataclasses.replace(self, **measured | changes)

    def averaged(self) -> "Model":
        """The ordinary network whose weights are the mean of this one's copies."""
        if not self.classifier.copies:
            return self
        config = checked_config(self.config, {"multiverse.copies": 1, "multiverse.at": ("head",)})
        single = build_model(config, len(self.class_names))
        shapes = variable_shapes(single, self.preprocessing.image_shape)

        def mean(array: np.ndarray, like: jax.ShapeDtypeStruct) -> np.ndarray:
            copy_axes = np.flatnonzero(np.array(array.shape) != like.shape)
            return np.mean(np.asarray(array), axis=tuple(copy_axes), keepdims=True)

        variables = {
            name: jax.tree.map(mean, self.variables[name], shapes[name]) for name in shapes
        }
        return dataclasses.replace(self, config=config, variables=variables)

    def with_layers(self, layers: int) -> "Model":
        """A tied recursive net, with its kernel applied this many times.

        At another depth than its own it has no threshold, since its embeddings differ.
        """
        trunk = self.config.model
        if trunk.name != "recursive" or not trunk.tied:
            raise UserError(
                "Only a tied recursive trunk can change its depth. "
                "This model has weights or statistics for each of its layers."
            )
        config = checked_config(self.config, {"model.layers": layers})
        if layers == trunk.layers:
            return self
        return self.with_other_embedding(config=config)

    def as_path(self) -> Path:
        """Its run folder or, if that does not hold it as it is now, a model file in the cache."""
        from multiverse_jax.inference.model_file import cached_file

        return cached_file(self)

    def embed_decoded(self, images: Inputs, copies: CopyRule = "weights") -> np.ndarray:
        refuse_probabilities(copies)
        return np.concatenate([embeddings for embeddings, _ in self.batches(images, copies)])

    def batches(
        self, images: Inputs, copies: CopyRule = "weights"
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Embeddings and log-probabilities, a batch at a time, of images that are decoded."""
        if copies != "probabilities":
            for embeddings, log_p in self.forward(images, self.path_of(copies)):
                yield embeddings, log_p[:, 0]
            return
        paths = self.paths_under_head(MOST_AVERAGED_PATHS + 1)
        if len(paths) > MOST_AVERAGED_PATHS:
            raise UserError(
                f"This model has more than {MOST_AVERAGED_PATHS} paths to average probabilities "
                "over. Use averaged weights or one path."
            )
        for outputs in zip(*(self.forward(images, p, with_each_head) for p in paths), strict=True):
            every_path = np.concatenate([log_p for _, log_p in outputs], axis=1)
            mean = np.logaddexp.reduce(every_path, axis=1) - math.log(every_path.shape[1])
            yield np.mean([embeddings for embeddings, _ in outputs], axis=0), mean

    def forward(
        self, images: Inputs, path: Mapping[str, int], method: Method = embed_and_classify
    ) -> Iterator[Any]:
        return forward_batches(
            self.classifier, self.preprocessing, self.variables, images, path, method
        )

    def paths_under_head(self, most: int) -> list[dict[str, int]]:
        """Every choice of copies for the layers under the head, or a fixed sample of `most`."""
        copies = {name: k for name, k in self.classifier.copies.items() if name != "head"}
        if math.prod(copies.values()) <= most:
            choices = set(itertools.product(*map(range, copies.values())))
        else:
            choices, random = set(), np.random.RandomState(0)
            while len(choices) < most:
                choices.add(tuple(random.randint(k) for k in copies.values()))
        return [dict(zip(copies, choice, strict=True)) for choice in sorted(choices)]

    def path_of(self, copies: CopyRule) -> dict[str, int]:
        available = self.classifier.copies or {"head": 1}
        if copies == "weights":
            return {}
        if isinstance(copies, str):
            raise UserError(
                f'copies must be "weights", "probabilities" or one path, not {copies!r}.'
            )
        path = dict(copies) if isinstance(copies, Mapping) else dict.fromkeys(available, copies)
        for layer, copy in path.items():
            if not (isinstance(copy, numbers.Integral) and 0 <= copy < available.get(layer, 0)):
                offered = ", ".join(f"{name} (0 to {k - 1})" for name, k in available.items())
                raise UserError(f"There is no copy {copy} of {layer}. The copies are: {offered}.")
        return path
