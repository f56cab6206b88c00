"""Where a model goes wrong: confusions, each class's figures, reliability and doubtful labels."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.errors import printable
from multiverse_jax.evaluation.intervals import effective_size, interval
from multiverse_jax.reporting import figures, galleries, showing
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.page import MISSING, Arrays, Picture, Result, Section, Table
from multiverse_jax.reporting.summary import SPLITS, interval_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

MOST_NAMED_CLASSES = 12
MOST_CELLS_A_SIDE = 128
_TABLE_ROWS = 6
_SIZE = (figures.PANEL[0], 4.8)

_MOST_CLASSES = 100
_MOST_BINS, _IMAGES_A_BIN = 10, 20


@dataclasses.dataclass(frozen=True, eq=False)
class Confusion:
    labels: np.ndarray
    predictions: np.ndarray
    num_classes: int

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.num_classes)

    @functools.cached_property
    def mistakes(self) -> np.ndarray:
        """Rows of (true class, predicted class, images), the commonest first."""
        wrong = self.labels != self.predictions
        codes = self.labels[wrong].astype(np.int64) * self.num_classes + self.predictions[wrong]
        codes, counts = np.unique(codes, return_counts=True)
        rows = np.column_stack([*np.divmod(codes, self.num_classes), counts])
        return rows[np.argsort(-counts, kind="stable")]

    def most_confused(self, most: int) -> list[int]:
        """The classes of the commonest mistakes, each next to the class that it is taken for."""
        chosen: dict[int, None] = {}
        for pair in self.mistakes[:, :2]:
            wider = chosen | dict.fromkeys(pair.tolist())
            if len(wider) > most:
                break
            chosen = wider
        return list(chosen)

    def among(self, classes: list[int]) -> np.ndarray:
        """Counts by true and predicted class, for these classes only."""
        cell_of = np.full(self.num_classes, len(classes))
        cell_of[classes] = np.arange(len(classes))
        return self._counts(cell_of)[: len(classes), : len(classes)]

    def in_blocks(self, block: int) -> np.ndarray:
        """Counts with `block` neighbouring classes to a cell."""
        return self._counts(np.arange(self.num_classes) // block)

    def _counts(self, cell_of: np.ndarray) -> np.ndarray:
        side = cell_of.max() + 1
        cells = cell_of[self.labels] * side + cell_of[self.predictions]
        return np.bincount(cells, minlength=side * side).reshape(side, side)


def mistake_sections(
    class_names: Sequence[str], arrays: Arrays, result: Result, data_path: str | None
) -> Iterator[Section]:
    """Without `data_path`, the files are not named."""
    names = ClassLabels(class_names)
    confusion = Confusion(arrays["labels"], arrays["predictions"], len(class_names))
    split = next(s for s in ("test", "validation", "train") if result[f"{s}_examples"])
    kind, reviewed = SPLITS[split].lower(), "review_path" in arrays
    text = (
        f"The kept weights get {confusion.mistakes[:, 2].sum():,} of the "
        f"{len(confusion.labels):,} {kind} images wrong."
    )
    tables = [confusion_table(confusion, class_names)]
    pictures = confusion_pictures(confusion, names)
    worst = arrays["mistake_rows"]
    if len(worst):
        text += " The commonest mistakes come first, and the worst images last."
        pictures.append(galleries.mistakes_picture(arrays, names))
    named = reviewed and data_path is not None
    files = [_files_table(arrays, split, len(worst), data_path or "")] if named else []
    yield Section("Mistakes", text, tables, pictures, files)
    yield from showing.looking_section(arrays, names)
    yield classes_section(arrays, class_names, kind)
    yield reliability_section(arrays, result, kind)
    drawn = _named_classes(confusion) + showing.classes_looked_at(arrays)
    drawn += showing.classes_of_groups(arrays)
    if reviewed:
        yield _suspects_section(arrays, names, data_path)
        drawn += _suspect_classes(arrays)
    if key := names.key(drawn):
        text = "The figures shorten these names, or use the number where no font has their letters."
        yield Section("Class names", text, [Table(("Number", "Class"), key)])


def _named_classes(confusion: Confusion) -> list[int]:
    if confusion.num_classes <= MOST_NAMED_CLASSES:
        return list(range(confusion.num_classes))
    return confusion.most_confused(MOST_NAMED_CLASSES)


def confusion_pictures(confusion: Confusion, names: ClassLabels) -> list[Picture]:
    classes, key = _named_classes(confusion), "Numbers count images; the correct ones are grey."
    if len(classes) == confusion.num_classes:
        figure = _named_matrix(confusion, classes, names)
        matrix = Picture("confusion", figure, f"The confusion matrix. {key}")
        return [matrix, _class_errors(confusion, names)] if len(confusion.mistakes) else [matrix]
    pictures = [_overview(confusion)]
    if classes:
        caption = f"The {len(classes)} classes of the commonest mistakes. {key}"
        figure = _named_matrix(confusion, classes, names)
        pictures.append(Picture("confusion_detail", figure, caption))
    return pictures


def confusion_table(confusion: Confusion, names: Sequence[str]) -> Table:
    rows = [
        (names[true], names[said], f"{count:,}", f"{count / confusion.sizes[true]:.1%}")
        for true, said, count in confusion.mistakes[:_TABLE_ROWS].tolist()
    ]
    return Table(("True class", "Taken for", "Images", "Share of class"), rows)


def _class_errors(confusion: Confusion, names: ClassLabels) -> Picture:
    true, _, counts = confusion.mistakes.T
    errors = np.bincount(true, counts, confusion.num_classes) / confusion.sizes.clip(min=1)
    order = [c for c in np.argsort(errors, kind="stable").tolist() if confusion.sizes[c]]
    labels = names.in_figure(range(confusion.num_classes))
    figure, axes = figures.new_figure("Error", "True class", _SIZE)
    axes.barh(range(len(order)), errors[order], height=0.6, color=figures.COLOURS[1])
    axes.set_yticks(range(len(order)), [labels[c] for c in order], fontsize=8)
    axes.grid(visible=False, axis="y")
    axes.locator_params(axis="x", nbins=5)
    figures.percent_axis(axes.xaxis)
    return Picture("class_errors", figure, "The error in each class, the hardest first.")


def _named_matrix(confusion: Confusion, classes: list[int], names: ClassLabels) -> "Figure":
    from matplotlib import colormaps

    counts = confusion.among(classes)
    shares = counts / confusion.sizes[classes].clip(min=1)[:, None]
    correct = np.eye(len(classes), dtype=bool)
    darkest = shares[~correct].max(initial=0) or 1
    figure, axes = _matrix_figure("Predicted class", "True class")
    image = axes.imshow(
        np.ma.masked_array(shares, correct),
        cmap=colormaps["Oranges"].with_extremes(bad="#dddddd", under="white"),
        vmin=1e-12,
        vmax=darkest,
        interpolation="none",
    )
    _colour_bar(figure, image).locator_params(axis="x", nbins=5)
    digits = len(_count_text(counts.max()))
    for row, column in np.argwhere(counts):
        dark = row != column and shares[row, column] > 0.6 * darkest
        axes.text(
            column,
            row,
            _count_text(counts[row, column]),
            color="white" if dark else "black",
            fontsize=min(10, 290 / (len(classes) * digits)),
            ha="center",
            va="center",
            in_layout=False,
        )
    labels = list(names.in_figure(classes).values())
    slant: dict[str, Any] = {
        "rotation": 50,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    crowded = max(map(len, labels)) * len(classes) > 30
    axes.set_xticks(range(len(classes)), labels, fontsize=8, **(slant if crowded else {}))
    axes.set_yticks(range(len(classes)), labels, fontsize=8)
    return figure


def _overview(confusion: Confusion) -> Picture:
    from matplotlib.colors import LogNorm

    block = math.ceil(confusion.num_classes / MOST_CELLS_A_SIDE)
    counts = confusion.in_blocks(block)
    shares = np.ma.masked_equal(counts / counts.sum(axis=1, keepdims=True).clip(min=1), 0)
    figure, axes = _matrix_figure("Predicted class number", "True class number")
    end = len(counts) * block - 0.5
    image = axes.imshow(
        shares,
        cmap="Oranges",
        norm=LogNorm(min(shares.min(), 0.03) / 3, 1),  # Keeps the rarest cells darker than white.
        extent=(-0.5, end, end, -0.5),
        interpolation="none",
    )
    _colour_bar(figure, image)
    caption = f"The confusion matrix of all {confusion.num_classes:,} classes"
    caption += f", {block} to a cell." if block > 1 else "."
    return Picture("confusion", figure, f"{caption} White cells hold no image.")


def _matrix_figure(xlabel: str, ylabel: str) -> tuple["Figure", "Axes"]:
    figure = figures.blank_figure(_SIZE)
    figure.set_layout_engine("compressed")
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _colour_bar(figure: "Figure", image: "AxesImage") -> "Axes":
    bar = figure.colorbar(image, location="top", aspect=35, pad=0.02)
    bar.set_label("Share of the true class's images", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.minorticks_off()
    figures.percent_axis(bar.ax.xaxis)
    return bar.ax


def _count_text(count: int) -> str:
    return str(count) if count < 10_000 else f"{count / 1000:.0f}k"


def _worth(arrays: Arrays, rows: np.ndarray) -> float:
    """How many unrelated images these rows are worth."""
    return effective_size(arrays["groups"][rows]) if "groups" in arrays else len(rows)


def classes_section(arrays: Arrays, names: Sequence[str], split: str) -> Section:
    from sklearn.metrics import precision_recall_fscore_support

    present = np.union1d(arrays["labels"], arrays["predictions"])
    with warnings.catch_warnings():
        # With few images a class, scikit-learn suspects a regression.
        warnings.filterwarnings("ignore", "The number of unique classes")
        precision, recall, f1, sizes = precision_recall_fscore_support(
            arrays["labels"],
            arrays["predictions"],
            labels=present,
            average=None,
            zero_division=np.nan,
        )

    def error_interval(i: int) -> str:
        members = np.flatnonzero(arrays["labels"] == present[i])
        return interval_text(1 - recall[i], _worth(arrays, members)) if sizes[i] else MISSING

    rows = [
        (
            names[present[i]],
            f"{int(sizes[i]):,}",
            *(MISSING if np.isnan(x) else f"{x:.1%}" for x in (precision[i], recall[i], f1[i])),
            error_interval(i),
        )
        for i in np.argsort(f1, kind="stable")[:_MOST_CLASSES]
    ]
    which = f"The {len(rows)} classes with the" if len(rows) < len(present) else "The classes,"
    text = (
        f"{which} lowest F1 first, on the {split} images. Precision is the share of the images "
        "called so that are so. Recall is the share of a class's images that are found, and its "
        f"error is the rest. F1 is the harmonic mean of the two, and averages {f1.mean():.1%}."
    )
    header = "Class", "Images", "Precision", "Recall", "F1", "95% interval of the error"
    return Section("Each class", text, [Table(header, rows)])


def reliability_section(arrays: Arrays, result: Result, split: str) -> Section:
    sure, right = arrays["confidences"], arrays["labels"] == arrays["predictions"]
    count = np.clip(len(sure) // _IMAGES_A_BIN, 1, _MOST_BINS)
    bins = np.array_split(np.argsort(sure, kind="stable"), count)
    said, was = (np.array([values[rows].mean() for rows in bins]) for values in (sure, right))
    low, high = np.array([interval(right[rows].mean(), _worth(arrays, rows)) for rows in bins]).T

    figure, axes = figures.new_figure("Probability given to the answer", "Share that is right")
    axes.plot((0, 1), (0, 1), label="Calibrated", **figures.GUIDE)
    bars = np.clip([was - low, high - was], 0, None)
    axes.errorbar(said, was, bars, label="This model", capsize=2, **figures.series(0))
    least = max(0, min(said.min(), low.min()) - 0.05)
    axes.set(xlim=(least, 1.02), ylim=(least, 1.02))
    figures.percent_axis(axes.xaxis)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes)

    text = (
        f"On the {split} images, the model is {sure.mean():.1%} sure of its answers on average, "
        f"and {right.mean():.1%} of them are right."
    )
    if temperature := result.get("temperature"):
        text += (
            f" It was calibrated on the validation images, to a temperature of {temperature:.3g}."
        )
    caption = (
        f"Each point is about {len(bins[-1]):,} images of which the model was similarly sure, "
        "with a 95% interval. Below the dotted line, the model is too sure."
    )
    return Section("Reliability", text, pictures=[Picture("reliability", figure, caption)])


def _files_table(arrays: Arrays, split: str, count: int, data_path: str) -> Table:
    """The first `count` images of a split's review, numbered as their pictures are."""
    rows = [
        (
            number,
            printable(_short_path(str(arrays["review_path"][row]), data_path)),
            arrays["class_names"][arrays["review_label"][row]],
            arrays["class_names"][arrays["review_rival"][row]],
        )
        for number, row in enumerate(_rows(arrays, split, count), 1)
    ]
    header = "No.", "Image", "Label", "Likeliest other class"
    return Table(header, rows, "The run folder's mistakes.csv lists more, with whole paths.")


def _suspect_classes(arrays: Arrays) -> list[int]:
    rows = _rows(arrays, "train", len(arrays["suspect_images"]))
    return [*arrays["review_label"][rows].tolist(), *arrays["review_rival"][rows].tolist()]


def _suspects_section(arrays: Arrays, labels: ClassLabels, data_path: str | None) -> Section:
    images = arrays["suspect_images"]
    rows = _rows(arrays, "train", len(images))
    own, rival = arrays["review_label_probability"][rows], arrays["review_rival_probability"][rows]
    short = labels.in_figure(set(_suspect_classes(arrays)))
    texts = [
        f"Label: {short[arrays['review_label'][row]]}\nOr: {short[arrays['review_rival'][row]]}\n"
        f"{own[i]:.0%} vs {rival[i]:.0%} (no. {i + 1})"
        for i, row in enumerate(rows)
    ]
    text = (
        "The training images whose labels the model believes least. Wrong labels gather here, "
        "among images that are merely hard."
    )
    if (own > rival).all():
        text += " The model agrees with every training label, but it may have learnt them by heart."
    caption = "Each with its label, the likeliest other class, and the probabilities of the two."
    picture = Picture("suspects", galleries.captioned_images(images, texts), caption)
    tables = [] if data_path is None else [_files_table(arrays, "train", len(images), data_path)]
    return Section("Labels to check", text, pictures=[picture], closing_tables=tables)


def _rows(arrays: Arrays, split: str, count: int) -> list[int]:
    return np.flatnonzero(arrays["review_split"] == split)[:count].tolist()


def _short_path(name: str, data_path: str) -> str:
    """Reports get passed on, so the folders above the data stay out."""
    path, data = PurePath(name), PurePath(data_path)
    for start in (data, data.parent) if data_path else ():
        if path.is_relative_to(start):
            return path.relative_to(start).as_posix()
    return "/".join(path.parts[-2:])
