"""The images that a user should look at: the mistakes, and training labels that may be wrong."""

from collections.abc import Mapping

import numpy as np

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.inference.scoring import Scores

IMAGES_KEPT = 24
_MOST_LISTED = 1000


def worst_rows(scores: Scores, most: int, at_least: int = 0) -> np.ndarray:
    """The mistakes, those whose label got the least probability first, and then the near misses."""
    wrong = scores.predictions != scores.labels
    return np.lexsort((-scores.losses, ~wrong))[: np.clip(wrong.sum(), at_least, most)]


def review_arrays(dataset: Dataset, scored: Mapping[str, Scores]) -> dict[str, np.ndarray]:
    """The `review_` arrays have an entry for each image to look at, by split and worst first."""
    columns: dict[str, list[np.ndarray]] = {}
    for split, scores in scored.items():
        # A net can learn a wrong label by heart, and then only gives it less probability.
        rows = worst_rows(scores, _MOST_LISTED, IMAGES_KEPT if split == "train" else 0)
        found = {
            "split": np.full(len(rows), split),
            "path": np.array([dataset.name_of(split, row) for row in rows.tolist()], str),
            "label": scores.labels[rows],
            "label_probability": np.exp(-scores.losses[rows]),
            "rival": scores.rivals[rows],
            "rival_probability": scores.rival_confidences[rows],
        }
        for name, values in found.items():
            columns.setdefault(f"review_{name}", []).append(values)
    suspects = worst_rows(scored["train"], IMAGES_KEPT, IMAGES_KEPT)
    return {name: np.concatenate(values) for name, values in columns.items()} | {
        "class_names": np.array(dataset.class_names),
        "suspect_images": np.asarray(dataset.train.images[suspects]),
    }
