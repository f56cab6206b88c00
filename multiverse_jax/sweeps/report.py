"""What every sweep writes about its trials: the sections of its report, and `results.csv`."""

import collections
import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.errors import like_a_formula
from multiverse_jax.reporting.page import MISSING, PAGE_NAME, Link, Section, Table
from multiverse_jax.reporting.summary import SPLITS, value_text
from multiverse_jax.storage import write_atomically
from multiverse_jax.sweeps.folder import SweepFolder, Trial, varied_fields
from multiverse_jax.sweeps.pictures import cost_pictures, field_pictures, size_pictures
from multiverse_jax.sweeps.pooling import (
    COSTS,
    Setting,
    best_for_each_budget,
    field_title,
    fields_of,
    grouped,
    pool_seeds,
)

_SHAPE_FIELDS = ("model.maps", "model.layers", "model.tied")
# Columns of the table of trials, each shown if any trial has it.
_RESULTS = {
    "num_params": ("Parameters", ","),
    **{f"{split}_error": (f"{title} error", ".2%") for split, title in SPLITS.items()},
    "effective_rank": ("Effective rank", ","),
    "transfer_accuracy": ("Transfer accuracy", ".2%"),
}
# Columns of `results.csv`.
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


def sweep_sections(trials: Sequence[Trial]) -> list[Section]:
    """For a page in the sweep's own folder, from which the links to the trials lead."""
    settings = pool_seeds(trials)
    if not settings:
        return [
            Section("The best shape for each budget", "No trial has finished."),
            _trials(trials),
        ]
    answers, sizes, deploying = [], [], []
    by_data = grouped(settings, lambda setting: setting.data_digest)
    for alike in by_data:
        data = _describe_data(alike[0]) if len(by_data) > 1 else ""
        answers.append(_answer(alike, data, trials))
        suffix = f"_{alike[0].data_digest[:8]}" if data else ""
        sizes += size_pictures(alike, suffix, f"With {data}." if data else "")
        deploying += _deploying(alike, data, suffix)
    # Pairs go first, so that the page's two columns keep each pair side by side.
    by_field = sorted(
        (field_pictures(settings, f) for f in fields_of(settings)), key=len, reverse=True
    )
    evidence = [
        Section("Error against parameters", pictures=sizes),
        *deploying,
        Section("Error against each field", pictures=[p for each in by_field for p in each]),
    ]
    return [*answers, *(part for part in evidence if part.pictures), _trials(trials)]


def _describe_data(setting: Setting) -> str:
    fields = [field for field in setting.values if field.startswith("data.")]
    return setting.describe(fields) or f"data {setting.data_digest[:8]}"


def _answer(settings: Sequence[Setting], data: str, trials: Sequence[Trial]) -> Section:
    title = "The best shape for each budget" + (f", with {data}" if data else "")
    best = best_for_each_budget(settings)
    if not best:
        return Section(
            title,
            "These trials have no validation split, and choosing on the test split would bias its "
            "error. Sweep again with data.validation_fraction above 0.",
        )
    fields = _fields_shown(best, settings)
    named = best[-1].describe(fields)
    text = (
        f"The lowest validation error is {best[-1].mean('validation_error'):.2%}, with "
        f"{best[-1].num_params:,} parameters{f': {named}' if named else ''}."
    )
    if waiting := sum(trial.status == "unfinished" for trial in trials):
        text += f" This may change, with {waiting:,} of {len(trials):,} trials unfinished."
    text += (
        "\n\nFor a budget, take the last row that fits: each beats every smaller setting. Rows are "
        "chosen on mean validation error, and the test error has no part in the choice."
    )
    if any(len(setting.trials) > 1 for setting in best):
        text += " After ± comes the standard deviation over seeds."
    return Section(title, text, [_table_of_best(best, {"num_params": "Parameters"}, fields)])


def _deploying(settings: Sequence[Setting], data: str, suffix: str) -> list[Section]:
    """Nothing, unless the settings differ in some cost."""
    if not (pictures := cost_pictures(settings, suffix)):
        return []
    costs = {cost: title for cost, title in COSTS.items() if any(s.cost(cost) for s in settings)}
    tables = []
    for cost, title in costs.items():
        best = best_for_each_budget(settings, cost)
        tables.append(_table_of_best(best, {cost: title} | costs, _fields_shown(best, settings)))
    text = (
        "Each table is ordered by the cost in its first column. For a budget of that cost, take "
        "the last row that fits. The costs are those of one image in an int8 .tflite file, and the "
        "errors are those of the float model."
    )
    if "file_size" not in costs:
        text += " The size of the file needs the tflite extra."
    if unknown := sum(not any(map(setting.cost, costs)) for setting in settings):
        text += (
            f" {unknown:,} setting(s) are left out. Either they cannot be exported, or their sweep "
            "has not measured them yet and does so when it is run again."
        )
    title = "Error against the cost of deploying" + (f", with {data}" if data else "")
    return [Section(title, text, tables, pictures)]


def _fields_shown(best: Sequence[Setting], settings: Sequence[Setting]) -> list[str]:
    values = [setting.trials[0].values for setting in best]
    shape = [field for field in _SHAPE_FIELDS if any(field in each for each in values)]
    varied = varied_fields([trial for setting in settings for trial in setting.trials])
    return [field for field in dict.fromkeys([*shape, *varied]) if field != "seed"]


def _table_of_best(
    best: Sequence[Setting], costs: Mapping[str, str], fields: Sequence[str]
) -> Table:
    header = [*costs.values(), *map(field_title, fields), "Validation error", "Test error", "Seeds"]
    rows = [
        [
            *(_result_cell(setting.cost(cost), ",") for cost in costs),
            *_field_cells(setting.trials[0].values, fields),
            _error_text(setting, "validation_error"),
            _error_text(setting, "test_error"),
            f"{len(setting.trials)}" + f" (+{setting.diverged} diverged)" * bool(setting.diverged),
        ]
        for setting in best
    ]
    return Table(header, rows)


def _error_text(setting: Setting, name: str) -> str:
    if not setting.has(name):
        return MISSING
    errors = setting.figures(name)
    spread = f" ± {np.std(errors, ddof=1):.2%}" if len(errors) > 1 else ""
    return f"{setting.mean(name):.2%}{spread}"


def _trials(trials: Sequence[Trial]) -> Section:
    fields = varied_fields(trials)
    keys = [key for key in _RESULTS if any(t.result.get(key) is not None for t in trials)]
    header = ["Trial", "Status", *map(field_title, fields), *(_RESULTS[key][0] for key in keys)]
    rows = [
        [
            _link(trial),
            trial.status,
            *_field_cells(trial.values, fields),
            *(_result_cell(trial.result.get(key), _RESULTS[key][1]) for key in keys),
        ]
        for trial in trials
    ]
    counts = collections.Counter(trial.status for trial in trials)
    text = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    return Section("Trials", f"{text or 'There are none'}.", [Table(header, rows)])


def _link(trial: Trial) -> Link | str:
    page = trial.folder.path / PAGE_NAME
    return Link(trial.name, Path(*page.parts[-3:])) if page.exists() else trial.name


def _field_cells(values: Mapping[str, Any], fields: Sequence[str]) -> list[str]:
    return [value_text(values.get(field, MISSING)) for field in fields]


def _result_cell(value: float | None, style: str) -> str:
    return MISSING if value is None else format(value, style)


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
