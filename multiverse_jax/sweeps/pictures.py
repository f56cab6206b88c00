"""Results against size, and against each field that a sweep varies, with the spread over seeds."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.lettering import literal, width
from multiverse_jax.reporting.page import Picture
from multiverse_jax.reporting.summary import SPLITS, value_text
from multiverse_jax.sweeps.folder import in_order
from multiverse_jax.sweeps.pooling import (
    COSTS,
    Outcomes,
    Setting,
    best_for_each_budget,
    fields_of,
    grouped,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


SEEDS_NOTE = "Points are means over seeds, and bars run from the lowest seed to the highest."
MOST_LINES = 8
_MOST_TICKS = 9
_STYLE_OF = {split: index for index, split in enumerate(SPLITS)}


def draw_curve(axes: "Axes", points: Mapping[Any, Outcomes], name: str, **style: Any) -> None:
    """`draw_samples` of the result `name`."""
    draw_samples(axes, [(x, outcomes.figures(name)) for x, outcomes in points.items()], **style)


def draw_samples(axes: "Axes", points: Sequence[tuple[Any, Sequence[float]]], **style: Any) -> None:
    """A line through the mean at each x, with bars from least to greatest."""
    if not points:
        return
    places, samples = zip(*points, strict=True)
    mean, low, high = (np.array(list(map(f, samples))) for f in (np.mean, min, max))
    axes.errorbar(places, mean, np.abs([mean - low, high - mean]), capsize=2, **style)


def size_pictures(settings: Sequence[Setting], suffix: str, data: str) -> list[Picture]:
    """`settings` share their data, which `data` describes and `suffix` adds to the names."""
    pictures, sizes = [], [setting.num_params for setting in settings]
    if len(set(sizes)) < 2:
        return []
    if best_for_each_budget(settings):
        figure = _best_within_budgets(settings, "num_params", "Parameters")
        pictures.append(Picture(f"best_by_budget{suffix}", figure, f"{data} {SEEDS_NOTE}".strip()))
    figure, axes = figures.new_figure("Parameters", "Error")
    for split in ("train", _held_out(settings)):
        if split:
            style = {"label": SPLITS[split], "linestyle": "none"}
            _plot(axes, sizes, settings, split, _STYLE_OF[split], **style)
    _finish_sizes(axes)
    caption = f"{data} A gap that widens with size means overfitting.".strip()
    return [*pictures, Picture(f"error_by_parameters{suffix}", figure, caption)]


def cost_pictures(settings: Sequence[Setting], suffix: str) -> list[Picture]:
    """One for each cost in which the settings differ. `suffix` adds to the names."""
    pictures = []
    for cost, title in COSTS.items():
        known = [s for s in settings if s.cost(cost) and s.has("validation_error")]
        if len({setting.cost(cost) for setting in known}) > 1:
            figure = _best_within_budgets(known, cost, title)
            pictures.append(Picture(f"best_by_{cost}{suffix}", figure, SEEDS_NOTE))
    return pictures


def _best_within_budgets(settings: Sequence[Setting], cost: str, title: str) -> "Figure":
    sizes, best = [s.cost(cost) or 0 for s in settings], best_for_each_budget(settings, cost)
    figure, axes = figures.new_figure(title, "Validation error")
    _plot(axes, sizes, settings, "validation", 1, label="Every setting", linestyle="none")
    budgets = [*(setting.cost(cost) or 0 for setting in best), max(sizes)]
    errors = [setting.mean("validation_error") for setting in [*best, best[-1]]]
    axes.step(budgets, errors, where="post", color="black", label="Best within the budget")
    _finish_sizes(axes)
    return figure


def field_pictures(settings: Sequence[Setting], field: str) -> list[Picture]:
    """One picture of all splits if there is one line, or else training beside test."""
    settings = [setting for setting in settings if field in setting.values]
    values = sorted({setting.values[field] for setting in settings}, key=in_order)
    if len(values) < 2:
        return []
    lines, apart, note = _lines(settings, field)
    name, caption = f"by_{field.replace('.', '_')}", f"{note}{SEEDS_NOTE}"
    place = dict(zip(values, values if _numeric(values) else itertools.count(), strict=False))
    places = [[place[setting.values[field]] for setting in line] for line in lines]
    if len(lines) == 1:
        figure, axes = figures.new_figure(field, "Error")
        for split, title in SPLITS.items():
            _plot(axes, places[0], lines[0], split, _STYLE_OF[split], label=title)
        _finish_field(axes, values, legend_columns=3)
        return [Picture(f"error_{name}", figure, caption)]

    labels = [literal(line[0].describe(apart), widest=50) for line in lines]
    columns = int(np.clip(52 // (max(map(width, labels)) + 4), 1, 3))
    size = (figures.PANEL[0], 3.1 + 0.19 * np.ceil(len(lines) / columns))
    pictures = []
    for split in filter(None, ("train", _held_out(settings))):
        figure, axes = figures.new_figure(field, f"{SPLITS[split]} error", size)
        for index, line in enumerate(lines):
            _plot(axes, places[index], line, split, index, label=labels[index])
        _finish_field(axes, values, columns)
        text = f"{SPLITS[split]} error against {field}. {caption}"
        pictures.append(Picture(f"{split}_error_{name}", figure, text))
    return pictures


def _lines(settings: Sequence[Setting], field: str) -> tuple[list[list[Setting]], list[str], str]:
    """Each line's settings, the fields that tell the lines apart, and a note for the caption."""
    others = [other for other in fields_of(settings) if other != field]
    lines, note = grouped(settings, lambda s: s.describe(others)), ""
    if len(lines) > MOST_LINES or all(len(line) == 1 for line in lines):
        # Errors on different data are never set against each other.
        others = [other for other in others if other.startswith("data.")]
        split = "validation" if all(s.has("validation_error") for s in settings) else "train"
        lines = [
            [
                min(rivals, key=lambda s: s.mean(f"{split}_error"))
                for rivals in grouped(line, lambda s: s.values[field])
            ]
            for line in grouped(settings, lambda s: s.describe(others))
        ]
        note = (
            f"At each value, the setting with the lowest {SPLITS[split].lower()} error, "
            "so other fields may change along a line. "
        )
    apart = [other for other in others if len({s.values.get(other) for s in settings}) > 1]
    return [sorted(line, key=lambda s: in_order(s.values[field])) for line in lines], apart, note


def _plot(
    axes: "Axes",
    places: Sequence[float],
    settings: Sequence[Setting],
    split: str,
    index: int,
    **style: Any,
) -> None:
    name = f"{split}_error"
    points = [(x, s.figures(name)) for x, s in zip(places, settings, strict=True) if s.has(name)]
    draw_samples(axes, points, elinewidth=1, **figures.series(index, **style))


def _held_out(settings: Sequence[Setting]) -> str | None:
    splits = ("test", "validation")
    return next((n for n in splits if any(s.has(f"{n}_error") for s in settings)), None)


def _numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _finish_sizes(axes: "Axes") -> None:
    if axes.dataLim.x1 > 5 * axes.dataLim.x0:
        figures.log_axis(axes.xaxis)
    else:
        axes.xaxis.set_major_formatter(lambda value, _: figures.short_number(value))
        axes.locator_params(axis="x", nbins=5)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes)


def _finish_field(axes: "Axes", values: Sequence[Any], legend_columns: int) -> None:
    if not _numeric(values):
        labels = [literal(value_text(value), widest=20) for value in values]
        crowded = max(map(width, labels)) * len(labels) > 40
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        axes.set_xticks(range(len(values)), labels, **slant)
        axes.set_xlim(-0.4, len(values) - 0.6)
    else:
        logarithmic = values[0] > 0 and values[-1] >= 8 * values[0]
        gaps = np.diff(np.log(values) if logarithmic else values)
        ticks = values if gaps.min() * _MOST_TICKS >= gaps.sum() else ()
        if logarithmic:
            figures.log_axis(axes.xaxis, ticks)
        elif ticks:
            axes.set_xticks(ticks, map(figures.short_number, ticks))
        else:
            axes.locator_params(axis="x", nbins=7, integer=isinstance(values[0], int))
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes, legend_columns)
