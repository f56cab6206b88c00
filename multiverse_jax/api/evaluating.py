"""`evaluate` and `depth`: a model's error on labelled images."""

from collections.abc import Iterable, Mapping
from typing import Any

from multiverse_jax import rules
from multiverse_jax.api.models import AnyModel, as_model, training_data, training_hashes
from multiverse_jax.api.results import Figures, Rows
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.loading import load_held_out, load_labelled
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.inference.scoring import score
from multiverse_jax.outputs import checked_output
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.curves import depth_figure
from multiverse_jax.storage import AnyPath, write_atomically

_FIGURES = ".png", ".pdf"
# Whatever `data.path` takes, or arrays as `train` takes them.
Data = AnyPath | Mapping[str, Any]


def evaluate(model: AnyModel, data: Data | None = None, copies: CopyRule = "weights") -> Figures:
    """Measures a model's error on labelled images.

    The result has `error`, `loss`, the number of `examples`, and their `split`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        data (PATH): Its test split is scored, or all of it if it has none. By default, the model's
            own data.
        copies: As for `Model.predict`.
    """
    model = as_model(model)
    name, split = labelled_images(model, data)
    scores = score(model, split, copies)
    return Figures(error=scores.error, loss=scores.loss, examples=len(split), split=name)


def depth(
    model: AnyModel,
    data: Data | None = None,
    layers: Iterable[int] | None = None,
    output: AnyPath | None = None,
) -> Rows:
    """Measures a tied net's `error` with other numbers of `layers`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        data (PATH): As for `evaluate`.
        layers (L,L): By default, from 1 to twice the trained depth.
        output (FILE): A `.png` or `.pdf` file in which to draw error against depth.
    """
    model = as_model(model)
    file = checked_output(output, _FIGURES, model.files, figures.is_figure) if output else None
    trained = model.config.model.get("layers", 1)
    usual = range(1, min(2 * trained, rules.MOST_LAYERS) + 1)
    depths = {rules.LAYERS.checked("layers", n) for n in (usual if layers is None else layers)}
    models = {count: model.with_layers(count) for count in sorted(depths)}
    name, split = labelled_images(model, data)
    errors = {count: score(changed, split).error for count, changed in models.items()}
    if file:
        drawn = figures.render(depth_figure(errors, trained, name))
        write_atomically(file, drawn[file.suffix.lower().lstrip(".")])
    return Rows({"layers": count, "error": error} for count, error in errors.items())


def labelled_images(model: Model, data: Data | None) -> tuple[str, Split]:
    """The images that `evaluate` scores, and the name of their split."""
    config = training_data(model)
    if data is None:
        return load_held_out(config, model.lineage)
    return load_labelled(
        data, model.preprocessing, model.class_names, config, model.lineage, training_hashes(model)
    )
