"""`evaluate`, `depth` and `verify`: how well a model does on labelled images."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from multiverse_jax import rules
from multiverse_jax.api.models import AnyModel, as_model, training_data
from multiverse_jax.api.results import Figures, Rows
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.loading import load_held_out, load_labelled, load_target
from multiverse_jax.data.target import refuse_overlap
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.intervals import interval
from multiverse_jax.evaluation.verification import cosine_scores
from multiverse_jax.inference import scoring
from multiverse_jax.inference.model import CopyRule, Images, Model, depth_of
from multiverse_jax.outputs import checked_output
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.curves import depth_figure
from multiverse_jax.storage import AnyPath, user_path, write_atomically

logger = logging.getLogger(__name__)

_FIGURES = ".png", ".pdf"
# Whatever `data.path` takes, or arrays as `train` takes them.
Data = AnyPath | Mapping[str, Any]
_EITHER = "Give either two images, with any threshold, or data, with any pairs, ways or shots."


def evaluate(model: AnyModel, data: Data | None = None, copies: CopyRule = "weights") -> Figures:
    """Measures a model's error.

    The result has `error`, `loss`, the number of `examples`, and their `split`: the test split, if
    there is one. Related images form `groups`, and are worth `effective_examples` unrelated ones,
    from which comes the error's 95% `interval`. Images that the model has learnt are not scored,
    and `left_out` counts them.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        data (PATH): Labelled images; by default the model's own data.
        copies: As for `Model.predict`.
    """
    model = as_model(model)
    name, split, left_out = labelled_images(model, data)
    scores, sizes = scoring.score(model, split, copies), scoring.sizes_of(split)
    ends = list(interval(scores.error, sizes["effective_examples"]))
    return Figures(
        error=scores.error, interval=ends, loss=scores.loss, **sizes, split=name, left_out=left_out
    )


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
    trained = depth_of(model)
    usual = range(1, min(2 * trained, rules.MOST_LAYERS) + 1)
    depths = {rules.LAYERS.checked("layers", n) for n in (usual if layers is None else layers)}
    models = {count: model.with_layers(count) for count in sorted(depths)}
    name, split, _ = labelled_images(model, data)
    errors = {count: scoring.score(changed, split).error for count, changed in models.items()}
    if file:
        drawn = figures.render(depth_figure(errors, trained, name))
        write_atomically(file, drawn[file.suffix.lower().lstrip(".")])
    return Rows({"layers": count, "error": error} for count, error in errors.items())


def labelled_images(model: Model, data: Data | None) -> tuple[str, Split, int]:
    """The name of the split that `evaluate` scores, its images, and how many were left out."""
    config = training_data(model)
    if data is None:
        return load_held_out(config, model.lineage)
    return load_labelled(
        data, model.preprocessing, model.class_names, config, model.lineage, model.learnt
    )


class Verification(Figures):
    """With the names of the classes that the figures are of."""

    class_names: Sequence[str] = ()


def verify(
    model: AnyModel,
    *images: Images,
    data: Data | None = None,
    pairs: AnyPath = "",
    threshold: float | None = None,
    false_accept_rate: float = 0.01,
    copies: CopyRule = "weights",
    ways: int | None = None,
    shots: int = 1,
) -> Verification:
    """Tells whether two images show the same thing, or measures that on many pairs.

    For two images, the result has `cosine`, `threshold` and `same`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        images: The two to compare.
        data (PATH): In place of images: a folder for each class, or data with target classes.
            Classes and images that were trained on are refused.
        pairs (FILE): Pairs in the form of LFW's `pairs.txt`. By default, 6,000 are drawn.
        threshold (COSINE): Above which two images are the same; by default the model's own.
        false_accept_rate (RATE): At which true accepts and identification are measured.
        copies: As for `Model.embed`.
        ways: The classes in a few-shot episode; by default 20, or all if fewer.
        shots: The examples of each.
    """
    if images and data is None and not pairs and (ways, shots) == (None, 1):
        if threshold is not None:
            threshold = rules.COSINE.checked("threshold", threshold)
        return _compare(as_model(model), images, threshold, copies)
    if images or data is None or threshold is not None:
        raise UserError(_EITHER)
    rate = rules.RATE.checked("false_accept_rate", false_accept_rate)
    ways = None if ways is None else rules.whole(2, 1000).checked("ways", ways)
    shots = rules.MATCHES.checked("shots", shots)
    model = as_model(model)
    config, record = training_data(model), model.bequest
    target = load_target(data, str(pairs), model.preprocessing, config, model.lineage, record)
    trained = record.classes
    # A class that was trained as "Latin/a" is "a" when only the folder Latin is given.
    folder = f"{user_path(data).resolve().name}/" if isinstance(data, str | os.PathLike) else ""
    refuse_overlap([*trained, *(name.removeprefix(folder) for name in trained)], target)
    found = Verification(scoring.verify(model, target, copies, None, rate, ways, shots)[0])
    found.class_names = target.class_names
    return found


def _compare(
    model: Model, images: Sequence[Images], threshold: float | None, copies: CopyRule
) -> Verification:
    if len(images) > 2 or (len(images) == 1 and isinstance(images[0], str | os.PathLike)):
        raise UserError(_EITHER)
    embeddings = model.embed(images[0] if len(images) == 1 else images, copies)
    if len(embeddings) != 2:
        raise UserError(_EITHER)
    cosine = float(cosine_scores(embeddings, [0], [1])[0])
    if threshold is None:
        threshold = _own_threshold(model, copies)
    same = None if threshold is None else cosine > threshold
    return Verification(same=same, cosine=cosine, threshold=threshold)


def _own_threshold(model: Model, copies: CopyRule) -> float | None:
    """It was measured with averaged weights, on the target's crop."""
    if not model.embeds_as_averaged(copies):
        return None
    crop, target_crop = model.preprocessing.crop, model.config.data.target_crop
    if model.threshold is not None and target_crop not in (0, crop):
        logger.warning(
            "These images are cropped to %g, as in training, and the target's were to %g. "
            "The threshold holds only for photos framed like the training images.",
            crop,
            target_crop,
        )
    return model.threshold
