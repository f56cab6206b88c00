"""The names that the manual lets a program depend on, a line each."""

import importlib
import inspect
import operator
from pathlib import Path

import multiverse_jax as mv
from multiverse_jax.cli.flags import COMMANDS, flags_of
from multiverse_jax.cli.functions import described
from multiverse_jax.config.recipes import shipped_recipes
from multiverse_jax.config.schema import SCHEMA, model_fields
from multiverse_jax.models import TRUNKS

EVALUATION = {
    "complexity": "LayerSize bound_from_kernels head_factor hidden_layer_factor multilayer_factor "
    "ordinary_factor",
    "few_shot": "few_shot_accuracy identification_rate",
    "joint_bayesian": "JointBayesian.fit JointBayesian.scores",
    "pairs": "draw_pairs",
    "rademacher": "head_complexity trained_head_complexity",
    "retrieval": "retrieval",
    "spectra": "covariance_spectrum effective_rank fisher_spectrum second_classifier",
    "verification": "all_pairs_accuracy cosine_scores pair_accuracy roc",
}
MODEL = "predict embed is_known averaged with_layers params num_params embedding_size classifier"
NNX = "MultiverseConv MultiverseDense RecursiveStack"
ZOO = Path(mv.__file__).with_name("zoo")


def interface():
    return [*_python(), *_config(), *_flags()]


def _python():
    for name in [*mv.__all__, *(f"Model.{member}" for member in MODEL.split())]:
        yield from _signature(mv, name)
    for name in NNX.split():
        yield from _signature(importlib.import_module(f"{mv.__name__}.nnx"), f"{name}.__init__")
    for module, names in EVALUATION.items():
        for name in names.split():
            yield from _signature(
                importlib.import_module(f"{mv.__name__}.evaluation.{module}"), name
            )


def _signature(module, name):
    found, title = operator.attrgetter(name)(module), f"{module.__name__}.{name}"
    yield title
    if callable(found) and not (inspect.isclass(found) and issubclass(found, Exception)):
        yield from (f"{title} takes {name}" for name in inspect.signature(found).parameters)


def _config():
    yield from (f"recipe {name}" for name in shipped_recipes())
    yield from (f"zoo {file.stem}" for file in sorted(ZOO.glob("*.safetensors")))
    yield from (f"field {name}" for name in SCHEMA)
    for trunk in TRUNKS:
        yield from (f"{trunk} model.{key}" for key in model_fields(trunk))


def _flags():
    for command in COMMANDS:
        flags = list(flags_of(described(command)))
        yield f"command {command}"
        yield from (f"command {command} takes {f.name}" for f in flags if f.name.startswith("-"))
