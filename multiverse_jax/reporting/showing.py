"""The sections that show images: as they were prepared and grouped, and where the net looked."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from multiverse_jax.inference.evidence import Evidence
from multiverse_jax.reporting.galleries import TILES_A_ROW, Tile, tile_sheet
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.overlays import overlay
from multiverse_jax.reporting.page import Arrays, Picture, Section

_LOOKED_AT = {
    "mistake": (
        12,
        "The worst mistakes, in their order above, and what spoke for the wrong class.",
    ),
    "right": (48, "Right answers by class: the surest, and then less sure ones."),
}
# Small images are enlarged to about this side, so that their maps are smooth.
_SMOOTH_SIDE = 96


def data_pictures(arrays: Arrays, names: ClassLabels) -> Iterator[Picture]:
    if "prepared_images" in arrays:
        sizes, prepared = arrays["original_sizes"], arrays["prepared_images"]
        rows = [
            [Tile(arrays[f"original_{n}"], "{}×{}".format(*size)) for n, size in enumerate(sizes)],
            [Tile(image, "{}×{}".format(*image.shape)) for image in prepared],
        ]
        caption = (
            "Above, training images as they are stored. Below, as the net gets them. "
            "If you cannot tell the class from the lower picture, the net hardly can."
        )
        yield Picture("preparation", tile_sheet(rows), caption)
    if "group_sizes" in arrays:
        rows = []
        for number in range(len(arrays["group_sizes"])):
            labels = arrays[f"group_{number}_labels"].tolist()
            short = names.in_figure(set(labels))
            rows.append(
                [
                    Tile(arrays[f"group_{number}_{n}"], short[label])
                    for n, label in enumerate(labels)
                ]
            )
        caption = (
            "Each row is from one group of related training images. A group counts once in an "
            "interval. From the top, they hold "
            f"{', '.join(f'{size:,}' for size in arrays['group_sizes'])} images."
        )
        yield Picture("groups", tile_sheet(rows), caption)


def looking_section(arrays: Arrays, names: ClassLabels) -> Iterator[Section]:
    title = "Where the net looked"
    if "no_maps" in arrays:
        yield Section(title, str(arrays["no_maps"]))
    if "evidence_maps" not in arrays:
        return
    labels, said, sure = arrays["labels"], arrays["predictions"], arrays["confidences"]
    evidence = Evidence(*(arrays[f"evidence_{name}"] for name in Evidence._fields))
    short = names.in_figure(set(classes_looked_at(arrays)))

    def tiles(kind: str) -> Iterator[Tile]:
        first = len(arrays["mistake_rows"]) if kind == "right" else 0
        found = zip(arrays[f"{kind}_rows"], arrays[f"{kind}_images"], strict=True)
        for number, (row, image) in enumerate(found, first):
            texts = short[labels[row]], f"{sure[row]:.0%} sure"
            if kind == "mistake":
                texts = f"True:\n{short[labels[row]]}", f"Said:\n{short[said[row]]}"
            zoom = math.ceil(_SMOOTH_SIDE / max(image.shape))
            yield Tile(image, texts[0])
            enlarged = image.repeat(zoom, axis=0).repeat(zoom, axis=1)
            yield Tile(overlay(enlarged, evidence, number), texts[1])

    pictures = []
    for kind, (most, caption) in _LOOKED_AT.items():
        if shown := list(itertools.islice(tiles(kind), 2 * most)):
            rows = [shown[n : n + TILES_A_ROW] for n in range(0, len(shown), TILES_A_ROW)]
            pictures.append(Picture(f"{kind}_maps", tile_sheet(rows, paired=True), caption))
    text = (
        "Beside each image, the places that spoke for the net's answer are orange. If the orange "
        "lies on the background, a hand or a caption, the net may have learnt that in place of "
        "the thing, and would fail where it differs. The maps are exact, but have only "
        "{}×{} places, and each place sees well beyond itself."
    ).format(*evidence.maps.shape[1:])
    yield Section(title, text, pictures=pictures)


def classes_looked_at(arrays: Arrays) -> list[int]:
    rows = np.r_[arrays["mistake_rows"], arrays.get("right_rows", ())].astype(int)
    return np.r_[arrays["labels"][rows], arrays["predictions"][rows]].tolist()


def classes_of_groups(arrays: Arrays) -> list[int]:
    groups = range(len(arrays.get("group_sizes", ())))
    return [label for number in groups for label in arrays[f"group_{number}_labels"].tolist()]
