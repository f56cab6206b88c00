"""A run's figures and config as tables."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config.fields import fields_of, flatten
from multiverse_jax.config.identity import without_paths
from multiverse_jax.reporting.intervals import error_text
from multiverse_jax.reporting.page import Table

SPLITS = {"train": "Training", "validation": "Validation", "test": "Test"}

# A row is shown if the result has its key.
_HEADLINES = (
    ("test_error", "Test error", "{test_error_text}"),
    ("teacher_test_error", "Teacher's test error", "{teacher_test_error_text}"),
    ("validation_error", "Validation error", "{validation_error_text}"),
    ("teacher_validation_error", "Teacher's validation error", "{teacher_validation_error_text}"),
    ("train_error", "Training error", "{train_error_text}"),
    (
        "transfer_accuracy",
        "Transfer accuracy",
        "{transfer_accuracy:.2%} ± {transfer_standard_error:.2%} on {transfer_pairs:,} pairs",
    ),
    ("num_params", "Parameters", "{num_params:,}"),
    ("teacher_num_params", "Teacher's parameters", "{teacher_num_params:,}"),
    ("effective_rank", "Effective rank", "{effective_rank:,}, on {validation_examples:,} images"),
    ("mean_abs_cosine", "Mean |cosine| of copies", "{mean_abs_cosine:.4f}"),
    ("path_agreement", "Any two paths agree on", "at least {path_agreement:.1%} of images"),
    ("best_step", "Weights from step", "{best_step:,} of {steps:,}"),
    ("seconds", "Training time", "{seconds:,.0f} s, at {images_per_second:,.0f} images a second"),
    ("device", "Devices", "{device_count} × {device}"),
)
_VERIFICATION = (
    (
        "transfer_accuracy",
        "Accuracy by cosine",
        "{transfer_accuracy:.2%} ± {transfer_standard_error:.2%} (standard error over folds)",
    ),
    (
        "transfer_joint_bayesian_accuracy",
        "By Joint Bayesian",
        "{transfer_joint_bayesian_accuracy:.2%}",
    ),
    (
        "transfer_all_pairs_accuracy",
        "Balanced, over all pairs",
        "{transfer_all_pairs_accuracy:.2%}",
    ),
    (
        "transfer_joint_bayesian_all_pairs_accuracy",
        "The same by Joint Bayesian",
        "{transfer_joint_bayesian_all_pairs_accuracy:.2%}",
    ),
    (
        "transfer_true_accept_rate",
        "True accepts",
        "{transfer_true_accept_rate:.2%} at {transfer_false_accept_rate:.0%} false accepts",
    ),
)
_RECOGNITION = (
    ("transfer_recall_at_1", "Recall@1", "{transfer_recall_at_1:.2%}"),
    ("transfer_recall_at_5", "Recall@5", "{transfer_recall_at_5:.2%}"),
    ("transfer_map_at_r", "MAP@R", "{transfer_map_at_r:.2%}"),
    (
        "transfer_few_shot_accuracy",
        "Right from one example",
        "{transfer_few_shot_accuracy:.2%} ± {transfer_few_shot_interval:.2%} (95% interval) among "
        "{transfer_ways} classes",
    ),
    (
        "transfer_identification_rate",
        "Accepted and right",
        "{transfer_identification_rate:.2%} with {transfer_identification_classes} enrolled, when "
        "{transfer_false_accept_rate:.0%} of strangers are accepted",
    ),
)


def headline_table(result: Mapping[str, Any]) -> Table:
    errors = {
        f"{whose}{split}_error_text": error_text(error, result[f"{split}_examples"])
        for whose in ("", "teacher_")
        for split in SPLITS
        if (error := result.get(f"{whose}{split}_error")) is not None
    }
    return _table(_HEADLINES, {**result, **errors})


def verification_table(result: Mapping[str, Any]) -> Table:
    return _table(_VERIFICATION, result)


def recognition_table(result: Mapping[str, Any]) -> Table:
    return _table(_RECOGNITION, result)


def config_table(config: ConfigDict) -> Table:
    """Fields that differ from their defaults come first. Paths stay out: reports get passed on."""
    fields, rows = fields_of(config), []
    for name, value in sorted(flatten(without_paths(config)).items()):
        default = fields[name].default
        if value != "":
            rows.append((name, value_text(value), "" if value == default else value_text(default)))
    return Table(("Field", "Value", "Default, if it differs"), sorted(rows, key=lambda r: not r[2]))


def value_text(value: Any) -> str:
    """
    >>> [value_text(value) for value in ("linear", True, 3e-3, ("stack", "head"))]
    ['linear', 'True', '0.003', '(stack, head)']
    """
    return f"({', '.join(map(str, value))})" if isinstance(value, tuple) else str(value)


def _table(rows: tuple[tuple[str, str, str], ...], result: Mapping[str, Any]) -> Table:
    present = (row for row in rows if result.get(row[0]) is not None)
    return Table((), [(title, text.format_map(result)) for _, title, text in present])
