"""The style that all figures share. It is set on each figure, never in matplotlib's settings."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiverse_jax.reporting.lettering import families_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's palette for colour-blind readers, less its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
LINE_STYLES = ("-", "--", "-.", ":")
GUIDE: dict[str, Any] = {"color": "#767676", "linestyle": ":", "linewidth": 1.2}

# Inches. Two panels fit side by side on the page, and one stays legible on a phone.
PANEL = (4.8, 3.4)
DOTS_PER_INCH = 150


def new_figure(
    xlabel: str = "", ylabel: str = "", size: tuple[float, float] = PANEL
) -> tuple["Figure", "Axes"]:
    """A figure with one panel. Pass any text from a user through `lettering.literal`."""
    figure = blank_figure(size)
    return figure, style_axes(figure.add_subplot(), xlabel, ylabel)


def blank_figure(size: tuple[float, float]) -> "Figure":
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=DOTS_PER_INCH, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def style_axes(axes: "Axes", xlabel: str = "", ylabel: str = "") -> "Axes":
    axes.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#999999", alpha=0.25, linewidth=0.6)
    return axes


def series(index: int, **changes: Any) -> dict[str, Any]:
    """Arguments of `plot` and `errorbar` for a series: its colour, marker and line style."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
        "markersize": 4.5,
        "linewidth": 1.5,
    } | changes


def add_legend(axes: "Axes", columns: int = 3, **options: Any) -> None:
    """Above the panel, where it hides no data."""
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize=9,
        borderaxespad=0.2,
        columnspacing=1.2,
        **options,
    )


def percent_axis(axis: "Axis") -> None:
    """Labels fractions as percentages."""
    axis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")


def log_axis(axis: "Axis", ticks: Sequence[float] = ()) -> None:
    """A logarithmic scale in plain numbers, with `ticks` if given. Call it after plotting."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
    set_scale("log")
    low, high = sorted(axis.get_view_interval())
    if len(ticks):
        axis.set_ticks(ticks)
    elif high < 5 * low:
        axis.set_major_locator(MaxNLocator(5))
    elif high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: short_number(value))


def short_number(value: float) -> str:
    """
    >>> [short_number(value) for value in (0.003, 512, 20_000, 1_500_000)]
    ['0.003', '512', '20k', '1.5M']
    """
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:.4g}{suffix}"
    return f"{value:.4g}"


def is_figure(path: Path) -> bool:
    """Whether a file could be one of `render`'s, and so is no photo or document."""
    return b"Matplotlib" in path.read_bytes()


def render(figure: "Figure") -> dict[str, bytes]:
    """The figure's files by suffix. The same figure always gives the same bytes."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_usetex(False)
        if not text.get_text().isascii():
            text.set_fontfamily(families_for(text.get_text()))
    # Laying out once, not for each format, saves a third of the time.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DOTS_PER_INCH)
    figure.savefig(pdf, format="pdf", dpi=DOTS_PER_INCH, metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
