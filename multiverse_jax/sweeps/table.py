"""`results.csv`: a row for each trial, with the fields that vary and the main results."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from multiverse_jax.errors import like_a_formula
from multiverse_jax.storage import write_atomically
from multiverse_jax.sweeps.folder import SweepFolder, Trial, varied_fields

RESULT_COLUMNS = (
    "num_params",
    "train_error",
    "validation_error",
    "test_error",
    "effective_rank",
    "mean_abs_cosine",
    "path_agreement",
    "transfer_accuracy",
    "transfer_all_pairs_accuracy",
    "steps",
    "seconds",
    "images_per_second",
)


def result_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    fields = varied_fields(trials)
    return [
        # With the folder in front, a digest such as 12e45678 is never read as a number.
        {"trial": f"trials/{trial.name}", "status": trial.status}
        | {field: trial.values.get(field) for field in fields}
        | {name: trial.result.get(name) for name in RESULT_COLUMNS}
        for trial in trials
    ]


def write_results(folder: SweepFolder) -> None:
    trials, text = folder.trials(), io.StringIO()
    table = csv.writer(text)
    table.writerow(["trial", "status", *varied_fields(trials), *RESULT_COLUMNS])
    table.writerows(map(_cell, row.values()) for row in result_rows(trials))
    # Spreadsheets need the byte-order mark to see UTF-8; pandas skips it.
    write_atomically(folder.results_file, text.getvalue().encode("utf-8-sig", "surrogateescape"))


def _cell(value: Any) -> Any:
    """Brackets keep a tuple from being read as a number or a date.

    >>> [_cell(value) for value in ((1, 3), "=1+1", -1)]
    ['[1 3]', "'=1+1", -1]
    """
    if isinstance(value, tuple):
        return f"[{' '.join(map(str, value))}]"
    return f"'{value}" if like_a_formula(value) else value
