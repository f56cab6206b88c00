"""A run's figures and config as tables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config import fields_of, flatten, without_paths
from multiverse_jax.evaluation.intervals import interval
from multiverse_jax.reporting.page import Result, Table

SPLITS = {"train": "Training", "validation": "Validation", "test": "Test"}

# A row is shown if the result has the first figure that it names.
_HEADLINES = {
    "Test error": "{test_error_text}",
    "Teacher's test error": "{teacher_test_error_text}",
    "Validation error": "{validation_error_text}",
    "Teacher's validation error": "{teacher_validation_error_text}",
    "Training error": "{train_error_text}",
    "Transfer accuracy": "{transfer_accuracy:.2%} ± {transfer_standard_error:.2%} on "
    "{transfer_pairs:,} pairs",
    "Parameters": "{num_params:,}",
    "Teacher's parameters": "{teacher_num_params:,}",
    "Effective rank": "{effective_rank:,}, on {validation_examples:,} images",
    "Mean |cosine| of copies": "{mean_abs_cosine:.4f}",
    "Any two paths agree on": "at least {path_agreement:.1%} of images",
    "Weights from step": "{best_step:,} of {steps:,}",
    "Training time": "{seconds:,.0f} s, at {images_per_second:,.0f} images a second",
    "Devices": "{device_count} × {device}",
}
_VERIFICATION = {
    "Accuracy by cosine": "{accuracy:.2%} ± {standard_error:.2%} (standard error over folds)",
    "By Joint Bayesian": "{joint_bayesian_accuracy:.2%}",
    "Balanced, over all pairs": "{all_pairs_accuracy:.2%}",
    "The same by Joint Bayesian": "{joint_bayesian_all_pairs_accuracy:.2%}",
    "True accepts": "{true_accept_rate:.2%} at {false_accept_rate:.0%} false accepts",
}
_RECOGNITION = {
    "Recall@1": "{recall_at_1:.2%}",
    "Recall@5": "{recall_at_5:.2%}",
    "MAP@R": "{map_at_r:.2%}",
    "Right from one example": "{few_shot_accuracy:.2%} ± {few_shot_interval:.2%} (95% interval) "
    "among {ways} classes",
    "Accepted and right": "{identification_rate:.2%} with {identification_classes} enrolled, "
    "when {false_accept_rate:.0%} of strangers are accepted",
}


def headline_table(result: Result) -> Table:
    errors = {
        f"{whose}{split}_error_text": error_text(error, sizes_in(result, split))
        for whose in ("", "teacher_")
        for split in SPLITS
        if (error := result.get(f"{whose}{split}_error")) is not None
    }
    return _table(_HEADLINES, {**result, **errors})


def verification_table(result: Result) -> Table:
    return _table(_VERIFICATION, result, "transfer_")


def recognition_table(result: Result) -> Table:
    return _table(_RECOGNITION, result, "transfer_")


def choices_table(choices: Sequence[Mapping[str, Any]]) -> Table:
    rows = [(choice["field"], value_text(choice["value"]), choice["reason"]) for choice in choices]
    return Table(("Field", "Value", "Reason"), rows)


def config_table(config: ConfigDict) -> Table:
    """Fields that differ from their defaults come first. Paths stay out: reports get passed on."""
    fields, rows = fields_of(config), []
    for name, value in sorted(flatten(without_paths(config)).items()):
        default = fields[name].default
        if value != "" and name != "choices":
            rows.append((name, value_text(value), "" if value == default else value_text(default)))
    return Table(("Field", "Value", "Default, if it differs"), sorted(rows, key=lambda r: not r[2]))


def value_text(value: Any) -> str:
    """
    >>> [value_text(value) for value in ("linear", True, 3e-3, ("stack", "head"))]
    ['linear', 'True', '0.003', '(stack, head)']
    """
    return f"({', '.join(map(str, value))})" if isinstance(value, tuple | list) else str(value)


def _table(rows: Mapping[str, str], result: Result, prefix: str = "") -> Table:
    known = {k.removeprefix(prefix): v for k, v in result.items() if k.startswith(prefix)}
    shown = (t for t, text in rows.items() if known.get(re.findall(r"{(\w+)", text)[0]) is not None)
    return Table((), [(title, rows[title].format_map(known)) for title in shown])


def interval_text(share: float, size: float) -> str:
    return "{:.1%} to {:.1%}".format(*interval(share, size))


def sizes_in(result: Result, split: str) -> dict[str, Any]:
    """A split's counts, as `evaluate` names them. Without groups, each image is its own."""
    images = result[f"{split}_examples"]
    keys = "examples", "groups", "effective_examples"
    return {key: result.get(f"{split}_{key}", images) for key in keys}


def error_text(error: float, sizes: Mapping[str, Any]) -> str:
    """
    >>> error_text(0.0, {"examples": 60, "groups": 12, "effective_examples": 12.0})
    '0.00% of 60 images in 12 groups (95% interval: 0.0% to 24.2%)'
    """
    images, groups = sizes["examples"], sizes["groups"]
    counted = f"{images:,} images" + f" in {groups:,} group{'s' * (groups > 1)}" * (groups < images)
    ends = interval_text(error, sizes["effective_examples"])
    return f"{error:.2%} of {counted} (95% interval: {ends})"
