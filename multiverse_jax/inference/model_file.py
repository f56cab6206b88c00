"""A model as one self-describing safetensors file."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from multiverse_jax.config import stored_config
from multiverse_jax.config.identity import without_paths
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.dataset import Lineage
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.errors import UserError, refuse_newer_format
from multiverse_jax.evaluation.strangers import KnownRule
from multiverse_jax.inference.enrolment import Enrolment
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.own_trunk import answer_of, with_trunk
from multiverse_jax.models.names import is_built_in
from multiverse_jax.storage import digest_arrays, write_atomically

FORMAT_VERSION = 2
# One key holds everything: safetensors writes several in no fixed order.
_METADATA_KEY = "multiverse_jax"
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


def cached_file(model: Model) -> Path:
    content = to_bytes(model)
    with contextlib.suppress(OSError):
        if model.folder and model.file and model.file.read_bytes() == content:
            return model.folder
    path = cache_root() / "models" / f"{hashlib.sha256(content).hexdigest()[:32]}.safetensors"
    write_atomically(path, content)
    return path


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
        "preprocessing": model.preprocessing.to_dict(),
        "lineage": dataclasses.asdict(model.lineage),
        "threshold": model.threshold,
    }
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
    variables = {tuple(map(unquote, name.split("/"))): array for name, array in arrays.items()}
    tree = traverse_util.unflatten_dict(variables)
    records = {n: kind(**header[n], **tree.pop(n)) for n, kind in _RECORDS.items() if n in header}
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
