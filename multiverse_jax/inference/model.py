"""A trained network with all that is needed to use it, and the file that holds it."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util
from ml_collections import ConfigDict

from multiverse_jax import migrations, rules
from multiverse_jax.config import checked_config, flatten, stored_config, without_paths
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.dataset import Lineage
from multiverse_jax.data.inputs import as_images, refuse_unreadable
from multiverse_jax.data.learnt import Learnt
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.errors import UserError, printable, refuse_newer_format
from multiverse_jax.evaluation.strangers import KnownRule
from multiverse_jax.inference.forward import (
    Inputs,
    Method,
    embed_and_classify,
    forward_batches,
    with_each_head,
)
from multiverse_jax.models.classifier import (
    Classifier,
    Variables,
    at_depth,
    build_model,
    count_params,
    variable_shapes,
)
from multiverse_jax.models.names import TRUNK_NAME, averages_places, is_built_in
from multiverse_jax.models.vetting import vetted_shapes
from multiverse_jax.storage import digest_arrays, write_atomically

# An array (N, H, W, C), or one or more paths, open files, Pillow images or arrays.
Images = Any
# "weights", "probabilities", the copy that every layer uses, or a copy for each layer by name.
CopyRule = str | int | Mapping[str, int]

# Averaging probabilities takes one pass through the network for each path under the head.
MOST_AVERAGED_PATHS = 256

FORMAT_VERSION = 3
# One key holds everything: safetensors writes several in no fixed order.
_METADATA_KEY = "multiverse_jax"

_ANSWER_LENGTH = 32
# Of the answer's length. It allows for a trunk that computes in bfloat16, on another device.
_ANSWER_TOLERANCE = 0.03


@dataclasses.dataclass(frozen=True, eq=False)
class Enrolment:
    """What is needed to change a model's classes without the earlier images.

    Embeddings are float16 and of length 1.

    Attributes:
        labels: The class of every example.
        hashes: Of each example's pixels, so that none counts twice.
        examples: The embeddings of the first few of each class.
        sum_lengths: The sum of all of a class's embeddings is this times its column of the head.
        strangers: Empty, unless some were given.
        stranger_labels: The class that each has since been enrolled as, or -1.
        false_accept_rate: The one that was asked for.
        trained_classes: Those that the embedding was trained on, which are no test of it.
    """

    labels: np.ndarray
    hashes: np.ndarray
    examples: np.ndarray
    sum_lengths: np.ndarray
    strangers: np.ndarray
    stranger_labels: np.ndarray
    false_accept_rate: float
    trained_classes: tuple[str, ...]

    def __post_init__(self) -> None:
        # JSON gives a list back.
        object.__setattr__(self, "trained_classes", tuple(self.trained_classes))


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
        learnt: By which it recognises the images that it has learnt, wherever they turn up.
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
    learnt: Learnt = dataclasses.field(default_factory=Learnt)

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
        """The weights. Those of a layer that can have copies have an axis for them."""
        return self.variables["params"]

    @property
    def num_params(self) -> int:
        """The number of parameters as deployed, with one copy of each layer."""
        return count_params(self.params, self.classifier.copies)

    @property
    def embedding_size(self) -> int:
        return self.params["head"]["kernel"].shape[1]

    @property
    def bequest(self) -> Learnt:
        """`learnt`, with the classes that its own embedding was trained on."""
        if self.enrolment:
            return self.learnt | Learnt(classes=self.enrolment.trained_classes)
        # Imported weights have no lineage, and only numbers for their classes.
        return self.learnt | Learnt(classes=self.class_names if self.lineage.fingerprint else ())

    def takes(self, height: int, width: int) -> bool:
        """Whether its weights serve for images of this size too."""
        smallest = self.classifier.trunk.smallest_image
        return averages_places(self.config.model.name) and min(height, width) >= smallest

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
        # Only its enrolment names the classes that an enrolled model was trained on.
        learnt = self.bequest if self.enrolment else self.learnt
        return dataclasses.replace(self, **measured | changes, learnt=learnt)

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
        """The model with its tied trunk run for this many steps, by its field `layers`.

        At another depth than its own it has no threshold, since its embeddings differ.
        """
        if depth_of(self) == (layers := rules.LAYERS.checked("layers", layers)):
            return self
        changed = self.with_other_embedding(
            config=checked_config(self.config, {"model.layers": layers})
        )
        shapes = vetted_shapes(changed.classifier, self.preprocessing.image_shape)
        return dataclasses.replace(changed, variables=at_depth(self.variables, shapes, layers))

    def as_path(self) -> Path:
        """Its run folder or, if that does not hold it as it is now, a model file in the cache."""
        content = to_bytes(self)
        with contextlib.suppress(OSError):
            if self.folder and self.file and self.file.read_bytes() == content:
                return self.folder
        path = cache_root() / "models" / f"{hashlib.sha256(content).hexdigest()[:32]}.safetensors"
        write_atomically(path, content)
        return path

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


def depth_of(model: Model) -> int:
    """Its `model.layers`, without which it cannot change its depth."""
    trunk = model.config.model
    if type(trunk.get("layers")) is not int:
        raise UserError(
            "Only a tied trunk whose depth is the whole number model.layers can run at another "
            f"depth, and {printable(trunk.name)} has no such field."
        )
    return trunk.layers


def refuse_probabilities(copies: CopyRule) -> None:
    if copies == "probabilities":
        raise UserError("Embeddings have no probabilities. Use averaged weights or one path.")


# Attributes that a model may lack. Their arrays go beside the weights, and the rest in the header.
_RECORDS = {"known_rule": KnownRule, "enrolment": Enrolment}


def write_model(model: Model, path: Path) -> None:
    write_atomically(path, to_bytes(model))


def holds_model(path: Path) -> bool:
    """Whether `write_model` wrote the file. Other programs' weights have the same extension."""
    with (
        contextlib.suppress(safetensors.SafetensorError),
        safetensors.safe_open(path, "numpy") as f,
    ):
        return _METADATA_KEY in (f.metadata() or {})
    return False


def to_bytes(model: Model) -> bytes:
    flat = traverse_util.flatten_dict(dict(model.variables))
    # Quoted, since some of Flax's layers have a slash in their variables' names.
    arrays = {
        "/".join(quote(key, safe="") for key in path): np.asarray(array, order="C")
        for path, array in flat.items()
    }
    header = {
        "format_version": FORMAT_VERSION,
        "config": without_paths(model.config).to_dict(),
        "class_names": model.class_names,
        "preprocessing": dataclasses.asdict(model.preprocessing),
        "lineage": dataclasses.asdict(model.lineage),
        "threshold": model.threshold,
    }
    header["learnt"], marks = model.learnt.stored()
    arrays |= {f"learnt/{name}": array for name, array in marks.items()}
    for name in _RECORDS:
        if record := getattr(model, name):
            own = {key: v for key, v in vars(record).items() if isinstance(v, np.ndarray)}
            arrays |= {f"{name}/{key}": np.asarray(v, order="C") for key, v in own.items()}
            header[name] = {key: v for key, v in vars(record).items() if key not in own}
    if not is_built_in(model.config.model.name):
        header["trunk_answer"] = answer_of(model)
    header["sha256"] = digest_arrays(arrays, json.dumps(header, sort_keys=True))
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(header)})


def read_model(path: Path, trunk: type | str | None = None) -> Model:
    """A model whose trunk is not built in can be run only if that is given as `trunk`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = (file.metadata() or {}).get(_METADATA_KEY)
            header = dict(json.loads(metadata)) if metadata else {}
            arrays = {name: file.get_tensor(name) for name in file.keys() if header}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise UserError(
            f"{path} is damaged or is not a model file ({error}). "
            "Give a run folder or a .safetensors file."
        ) from error
    if not header:
        raise UserError(f"{path} holds weights, but not a model written by multiverse_jax.")
    refuse_newer_format(path, header.get("format_version", 0), FORMAT_VERSION)
    if header.pop("sha256", None) != digest_arrays(arrays, json.dumps(header, sort_keys=True)):
        raise UserError(f"{path} is damaged: its content does not match its digest. Copy it again.")
    header = migrations.model_header(header)
    variables = {tuple(map(unquote, name.split("/"))): array for name, array in arrays.items()}
    tree = traverse_util.unflatten_dict(variables)
    if "enrolment" in tree:
        tree["enrolment"] = migrations.enrolment(tree["enrolment"])
    records = {n: kind(**header[n], **tree.pop(n)) for n, kind in _RECORDS.items() if n in header}
    records["learnt"] = Learnt.restored(header["learnt"], tree.pop("learnt", {}))
    model = Model(
        stored_config(header["config"]),
        tree,
        tuple(header["class_names"]),
        Preprocessing(**header["preprocessing"]),
        Lineage(**header["lineage"]),
        header["threshold"],
        path.absolute(),
        **records,
    )
    return with_trunk(model, trunk, header.get("trunk_answer", [])) if trunk else model


def answer_of(model: Model) -> list[float]:
    """Part of the embedding of one fixed picture, which the model file keeps."""
    shape = model.preprocessing.image_shape
    picture = np.random.RandomState(0).randint(0, 256, (1, *shape)).astype(np.uint8)
    (embedding,) = model.embed_decoded(picture)
    return embedding[:: math.ceil(len(embedding) / _ANSWER_LENGTH)].tolist()


def difference_from(model: Model, answer: Sequence[float]) -> str:
    """How the model's trunk differs from the one that gave `answer` with these weights, or ""."""
    wanted = _shapes(vetted_shapes(model.classifier, model.preprocessing.image_shape))
    if differing := wanted.items() ^ _shapes(model.variables).items():
        return f"they differ in {printable(min(differing)[0])}"
    # As it stands, NaN would compare as near to anything.
    now, then = np.nan_to_num(answer_of(model)), np.nan_to_num(answer)
    if np.linalg.norm(now - then) > _ANSWER_TOLERANCE * np.linalg.norm(then):
        return "it gives other features from the same weights"
    return ""


def with_trunk(model: Model, trunk: type | str, answer: Sequence[float]) -> Model:
    """The class may have moved or been renamed, but must still compute what it did in training."""
    name = model.config.model.name
    if is_built_in(name) or is_built_in(given := TRUNK_NAME.checked("trunk", trunk)):
        return model
    config = checked_config(flatten(model.config) | {"model.name": given})
    model = dataclasses.replace(model, config=config)
    if difference := difference_from(model, answer):
        raise UserError(
            f"The trunk {given} is not the {printable(name)} that {model.file} was trained with: "
            f"{difference}. Give the class as it was then, or train the new one in another workdir."
        )
    return model


def _shapes(variables: Variables) -> dict[str, tuple[int, ...]]:
    flat = traverse_util.flatten_dict(dict(variables), sep="/")
    return {name: array.shape for name, array in flat.items()}
