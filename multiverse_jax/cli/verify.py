"""Tell whether two images show the same thing, or measure that on classes never trained on."""

import argparse
import logging
from collections.abc import Sequence

from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.data.loading import load_target
from multiverse_jax.data.target import refuse_overlap
from multiverse_jax.errors import UserError, listed
from multiverse_jax.evaluation.verification import cosine_scores
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.inference.scoring import verify
from multiverse_jax.rules import real
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import user_path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="two files to compare")
    parser.add_argument(
        "--threshold",
        type=flags.taking(flags.COSINE),
        metavar="COSINE",
        help="above which two images are the same (default: the model's own)",
    )
    parser.add_argument(
        "--data",
        metavar="DIR",
        help="a folder for each person or class, or the data whose target classes were held out",
    )
    parser.add_argument(
        "--pairs", default="", metavar="FILE", help="as LFW's pairs.txt (default: draw 6,000 pairs)"
    )
    parser.add_argument(
        "--false-accept-rate",
        type=flags.taking(real("a rate from 0 to 1", lambda rate: 0 <= rate <= 1)),
        default=0.01,
        metavar="RATE",
        help="at which to report the true-accept rate (default: 0.01)",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.images) == 2 and not (arguments.data or arguments.pairs):
        _compare(arguments)
    elif arguments.data and not arguments.images and arguments.threshold is None:
        _measure(arguments)
    else:
        raise UserError(
            "Give either two images, with any --threshold, or --data, with any --pairs."
        )


def _compare(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    model = inputs.model_from(arguments)
    embeddings = model.embed(list(map(user_path, arguments.images)), arguments.copies)
    cosine = float(cosine_scores(embeddings, [0], [1])[0])
    threshold = arguments.threshold
    if threshold is None:
        threshold = _own_threshold(model, arguments.copies)
    same = None if threshold is None else cosine > threshold
    if arguments.json:
        output.print_json({"same": same, "cosine": cosine, "threshold": threshold})
    elif same is None:
        print(
            f"Cosine {cosine:.4f}. For a verdict, measure a threshold with `verify --data` on "
            "classes that were not trained on, and give it as --threshold."
        )
    else:
        print(f"{'Same' if same else 'Different'}: cosine {cosine:.4f}, threshold {threshold:.4f}")


def _own_threshold(model: Model, copies: CopyRule) -> float | None:
    """It was measured with averaged weights, on the target's crop."""
    if copies != "weights" and model.classifier.copies.keys() - {"head"}:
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


def _measure(arguments: argparse.Namespace) -> None:
    model = inputs.model_from(arguments)
    data = inputs.training_data_config(arguments, model)
    runtime.start(arguments, data.cache_dir)
    trained_on = RunFolder(arguments.model).read_train_hashes()
    target = load_target(
        arguments.data, arguments.pairs, model.preprocessing, data, model.lineage, trained_on
    )
    refuse_overlap(model.class_names, target)
    rate = arguments.false_accept_rate
    figures, _ = verify(model, target, arguments.copies, false_accept_rate=rate)
    if arguments.json:
        output.print_json(figures)
        return
    titles = {
        "threshold": "Cosine threshold",
        "auc": "AUC",
        "equal_error_rate": "Equal error rate",
        "true_accept_rate": f"True accepts at {rate:g} false",
        "all_pairs_accuracy": "Balanced, over all pairs",
    }
    rows = [(title, f"{figures[key]:.4f}") for key, title in titles.items() if key in figures]
    accuracy = "{accuracy:.4f} ± {standard_error:.4f} on {pairs:,} pairs".format_map(figures)
    output.print_table([("Classes", listed(target.class_names)), ("Accuracy", accuracy), *rows])
