"""Results on standard output, for people or as JSON."""

import datetime
import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from multiverse_jax.api.results import text_table
from multiverse_jax.errors import listed, printable

# The arguments with which the function was called.
Given = Mapping[str, Any]
# What `--json` prints, and what people read.
Shown = tuple[Any, str]


def show(command: str, result: Any, given: Given, as_json: bool) -> None:
    """A result of None is that of rows which were printed as they came."""
    if result is not None:
        content, text = _FORMS[command](result, given)
        print(json.dumps(content, indent=2) if as_json else text)


def print_csv_rows(rows: Iterable[dict[str, Any]]) -> None:
    from multiverse_jax.data.text_files import write_csv

    if sys.stdout.isatty():
        rows = ({k: printable(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows)
    write_csv(rows, sys.stdout)


def print_json_rows(rows: Iterable[dict[str, Any]]) -> None:
    number = 0
    for number, row in enumerate(rows, 1):
        print("," if number > 1 else "[", json.dumps(row), sep="\n  ", end="")
    print("\n]" if number else "[]")


def _sentence(words: str) -> Callable[[Any, Given], Shown]:
    """`words` has the result's keys in braces."""
    return lambda figures, _: (figures, printable(words.format_map(figures)))


def _filled(table: Iterable[tuple[str, str]], figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(title.format_map(figures), text.format_map(figures)) for title, text in table]


def _train(model: Any, given: Given) -> Shown:
    from multiverse_jax.reporting.run_report import advice_for
    from multiverse_jax.reporting.summary import headline_table
    from multiverse_jax.runs import RunFolder

    result, config = dict(model.result), model.config
    folder = RunFolder(given.get("workdir") or model.folder.relative_to(Path.cwd()))
    rows = list(headline_table(result).rows)
    if model.threshold is not None:
        rows.append(("Same above a cosine of", f"{model.threshold:.4f}"))
    rows += [("Model", folder.model_file), ("Report", folder.report_file)]
    lines = [text_table(rows), "\nNext:"]
    # Otherwise a folder whose name starts with a dash would be read as a flag.
    words = [re.sub("^-", "./-", folder.path.as_posix())]
    words += [f"--trunk={config.model.name}"] * (":" in config.model.name)
    for command in ("predict {} IMAGES", "evaluate {}", "export {} --output=model.onnx"):
        lines.append(f"  multiverse-jax {command.format(shlex.join(words))}")
    closing = result.get("teacher_note"), advice_for(folder, result)
    lines += [f"\n{text}" for text in closing if text]
    return result | {"workdir": str(folder.path)}, "\n".join(lines)


def _evaluate(figures: Any, _: Given) -> Shown:
    from multiverse_jax.reporting.summary import error_text

    split = figures["split"]
    title = "Error over all" if split == "all" else f"{split.capitalize()} error"
    rows = [(title, error_text(figures["error"], figures)), ("Loss", f"{figures['loss']:.4f}")]
    if count := figures["left_out"]:
        rows.append(
            ("Left out", f"{count:,} image(s) that the model has learnt, or their relatives")
        )
    return figures, text_table(rows)


def _depth(errors: Any, given: Given) -> Shown:
    trained = given["model"].config.model.layers
    table = [
        (row["layers"], f"{row['error']:.2%}", "as trained" * (row["layers"] == trained))
        for row in errors
    ]
    return errors, text_table([("LAYERS", "ERROR", ""), *table])


_VERDICTS = {
    True: "Same: cosine {cosine:.4f}, threshold {threshold:.4f}",
    False: "Different: cosine {cosine:.4f}, threshold {threshold:.4f}",
    None: "Cosine {cosine:.4f}. For a verdict, measure a threshold with `verify --data` on "
    "classes that were not trained on, and give it as --threshold.",
}
_FEW_SHOT = (
    ("{ways}-way {shots}-shot", "{few_shot_accuracy:.4f} ± {few_shot_interval:.4f} (95% interval)"),
    (
        "Identified at {false_accept_rate:g} false",
        "{identification_rate:.4f} with {identification_classes:,} enrolled",
    ),
)


def _verify(figures: Any, _: Given) -> Shown:
    if "same" in figures:
        return figures, _VERDICTS[figures["same"]].format_map(figures)
    titles = {
        "threshold": "Cosine threshold",
        "auc": "AUC",
        "equal_error_rate": "Equal error rate",
        "true_accept_rate": f"True accepts at {figures['false_accept_rate']:g} false",
        "all_pairs_accuracy": "Balanced, over all pairs",
        "recall_at_1": "Recall@1",
        "recall_at_5": "Recall@5",
        "map_at_r": "MAP@R",
    }
    accuracy = "{accuracy:.4f} ± {standard_error:.4f} on {pairs:,} pairs".format_map(figures)
    table = [("Classes", listed(figures.class_names)), ("Accuracy", accuracy)]
    table += [(title, f"{figures[key]:.4f}") for key, title in titles.items() if key in figures]
    if "ways" in figures:
        table += _filled(_FEW_SHOT, figures)
    return figures, text_table(table)


_THRESHOLD_SOURCES = {
    "strangers": "on {threshold_samples:,} strangers; it holds for others like them",
    "left-out classes": "by leaving out each of {threshold_samples:,} classes; it holds for "
    "strangers that resemble the classes as those do each other",
}


def _enroll(model: Any, _: Given) -> Shown:
    result = model.result
    source = _THRESHOLD_SOURCES[result["threshold_from"]]
    rate = (
        "about {expected_false_accept_rate:.1%}, and probably from "
        "{false_accept_interval[0]:.1%} to"
        if result["threshold_measured"]
        else "aimed at {expected_false_accept_rate:.1%}, but not measured; probably under"
    )
    table = [
        ("Wrote", "{output}"),
        ("Classes", "{classes:,}, of which {enrolled:,} were given these {images:,} images"),
        ("Threshold", "a whitened cosine of {threshold:.3f}, set " + source),
        ("Strangers accepted", rate + " {false_accept_interval[1]:.1%}"),
    ]
    if result["true_accept_rate"] is not None:
        table.append(("Examples accepted", "{true_accept_rate:.1%}, each by the rest of its class"))
    return result, text_table(_filled(table, result))


def _cut(model: Any, given: Given) -> Shown:
    return _sentence(
        "Wrote {output}: {dimensions:,} dimensions, chosen on {images:,} images, and "
        "{num_params:,} parameters."
    )(model.result, given)


def _export(result: Any, _: Given) -> Shown:
    return result.figures, result.summary


# The other columns are fields of the config's `model` section.
_COSTS = {
    "num_params": "parameters",
    "multiply_adds": "multiply-adds an image",
    "working_memory": "bytes of working memory",
    "file_size": "bytes in int8",
    "flash": "bytes of flash",
    "ram": "bytes of RAM",
}


def _plan(shapes: Any, _: Given) -> Shown:
    def cell(value: Any) -> str:
        if isinstance(value, tuple):
            return ",".join(map(str, value))
        return f"{value:,}" if type(value) is int else str(value)

    title = f"For {'×'.join(map(str, shapes.image_shape))} images in {shapes.classes:,} classes:"
    header = [_COSTS.get(key, f"model.{key}") for key in shapes[0]]
    table = text_table([header, *(list(map(cell, shape.values())) for shape in shapes)])
    return shapes, f"{title}\n\n{table}"


def _sweep(result: Any, given: Given) -> Shown:
    if given.get("dry_run"):
        return result, _estimate(result)
    summary = result.summary
    rows = [("Trials", ", ".join(f"{n} {status}" for status, n in summary["trials"].items()))]
    for (_, error), *values in map(dict.items, result.best):
        which = " ".join(f"{field}={value}" for field, value in values)
        rows.append(("Best on validation", f"{error:.2%} {which}"))
    for claim in result.claims:
        label = f" [{claim['label']}]" if claim["label"] else ""
        rows.append((claim["verdict"].capitalize(), claim["statement"] + label))
    if any(claim["interval"] is None for claim in result.claims):
        rows.append(("Note", "A claim is not resolved until two seeds or more are complete."))
    if any(claim["verdict"] == "withheld" for claim in result.claims):
        rows.append(("Note", "A verdict is withheld if its nets are near chance."))
    rows += [("Table", summary["results"]), ("Report", summary["report"])]
    return summary, text_table(rows)


def _estimate(estimate: Mapping[str, Any]) -> str:
    duration = datetime.timedelta(seconds=round(estimate["seconds"], -1))
    text = f"{estimate['trials']} trials, {estimate['to_run']} to run: about {duration} here."
    if estimate["more_to_follow"]:
        text += "\nMore trials follow, which depend on the results of these."
    return text


_LIST_FORMATS = {"test_error": ".2%", "parameters": ",", "multiply_adds": ","}


def _list(found: Any, _: Given) -> Shown:
    def cell(key: str, value: object) -> str:
        if key == "weights":
            return "yes" if value else ""
        return "" if value is None else format(value, _LIST_FORMATS.get(key, ""))

    if isinstance(found, dict):
        return found, text_table(found.items())
    cells = [[cell(key, value) for key, value in row.items()] for row in found]
    return found, text_table([[key.upper() for key in found[0]], *cells])


_rows_written = _sentence("Wrote {rows:,} rows to {output}.")
_FORMS: dict[str, Callable[[Any, Given], Shown]] = {
    "train": _train,
    "evaluate": _evaluate,
    "depth": _depth,
    "predict": _rows_written,
    "embed": _sentence("Wrote {rows:,} embeddings of {dimensions:,} dimensions to {output}."),
    "verify": _verify,
    "search": _rows_written,
    "duplicates": _rows_written,
    "enroll": _enroll,
    "cut": _cut,
    "export": _export,
    "plan": _plan,
    "sweep": _sweep,
    "report": _sentence("{report}"),
    "list": _list,
}
