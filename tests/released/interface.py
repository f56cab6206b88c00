"""What a program can depend on, as lines that stay true while the interface only grows."""

import importlib
import inspect
import operator
from pathlib import Path

import multiverse_jax as mv
from multiverse_jax.cli.flags import COMMANDS, flags_of
from multiverse_jax.cli.functions import described
from multiverse_jax.config.fields import COMMON_FIELDS, model_defaults
from multiverse_jax.config.recipes import shipped_recipes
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
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        yield title
        return
    parameters = inspect.signature(found).parameters.values()
    yield f"{title} needs {', '.join(p.name for p in parameters if p.default is p.empty)}".strip()
    # Flax puts its own two arguments last, wherever that is.
    for position, parameter in enumerate(p for p in parameters if p.name not in ("parent", "name")):
        if parameter.default is not parameter.empty:
            plain = isinstance(parameter.default, str | int | float | tuple | None)
            place = "" if parameter.kind == parameter.KEYWORD_ONLY else f" at {position}"
            yield f"{title} takes {parameter.name}{f'={parameter.default!r}' * plain}{place}"


def _config():
    yield from (f"recipe {name}" for name in shipped_recipes())
    yield from (f"zoo {file.stem}" for file in sorted(ZOO.glob("*.safetensors")))
    yield from (f"field {name}={field.default!r}" for name, field in COMMON_FIELDS.items())
    for trunk in TRUNKS:
        yield from (f"{trunk} model.{key}={v!r}" for key, v in model_defaults(trunk).items())


def _flags():
    for command in COMMANDS:
        flags = list(flags_of(described(command)))
        needed = [flag.name.lstrip("-") for flag in flags if flag.required]
        yield f"command {command} needs {', '.join(needed)}".strip()
        yield from (f"command {command} takes {f.name}" for f in flags if f.name.startswith("-"))
