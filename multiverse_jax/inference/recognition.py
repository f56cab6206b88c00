"""How well a target's classes are retrieved and recognised, and the arrays that picture that."""

import numpy as np

from multiverse_jax.data.dataset import Target
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.evaluation.few_shot import few_shot_accuracy, identification_rate
from multiverse_jax.evaluation.retrieval import neighbours, retrieval

_USUAL_WAYS = 20
_QUERIES_SHOWN, _NEIGHBOURS_SHOWN = 6, 7
_CLASSES_MAPPED, _MAPPED_OF_EACH, _DIMENSIONS_MAPPED = 10, 40, 32


def chosen_ways(labels: np.ndarray, ways: int | None, shots: int) -> int:
    """0 if the classes are too few for an episode, and none was asked for."""
    usable = int(np.sum(np.bincount(labels) > shots))
    if usable >= (ways or 2):
        return ways or min(usable, _USUAL_WAYS)
    if ways or shots > 1:
        raise UserError(
            f"{usable:,} of the classes have over {shots} image(s), and {ways or 2} must. "
            "Ask for fewer ways or shots."
        )
    return 0


def recognition_figures(
    embeddings: np.ndarray, labels: np.ndarray, ways: int, shots: int, false_accept_rate: float
) -> dict[str, float]:
    # A pairs file may set an image beside itself, and have no two of one class.
    figures = retrieval(embeddings, labels)._asdict() if np.bincount(labels).max() > 1 else {}
    if not ways:
        return figures
    accuracy, interval = few_shot_accuracy(embeddings, labels, ways, shots)
    # At least half of the classes are left to be strangers.
    enrolled = min(ways, len(np.unique(labels)) // 2)
    rate = identification_rate(embeddings, labels, false_accept_rate, enrolled, shots)
    return figures | {
        "ways": ways,
        "shots": shots,
        "few_shot_accuracy": accuracy,
        "few_shot_interval": interval,
        "identification_classes": enrolled,
        "identification_rate": rate,
    }


def picture_arrays(embeddings: np.ndarray, target: Target) -> dict[str, np.ndarray]:
    """Some queries with their nearest images, and a sample of the largest classes to map."""
    labels = np.asarray(target.labels)
    sizes = np.bincount(labels)
    shuffled = np.random.RandomState(0).permutation(np.flatnonzero(sizes))
    largest = shuffled[np.argsort(-sizes[shuffled], kind="stable")][:_CLASSES_MAPPED]
    members = [np.flatnonzero(labels == number)[:_MAPPED_OF_EACH] for number in largest]
    queries = np.array([rows[0] for rows in members[:_QUERIES_SHOWN]])
    shown = np.hstack([queries[:, None], neighbours(embeddings, queries, _NEIGHBOURS_SHOWN)])
    units = unit_rows(embeddings[mapped := np.concatenate(members)])
    left, lengths, _ = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    return {
        "target_names": np.array(target.class_names),
        "neighbour_images": np.asarray(target.images[shown]),
        "neighbour_labels": labels[shown],
        "map_embeddings": (left * lengths)[:, :_DIMENSIONS_MAPPED].astype(np.float32),
        "map_labels": labels[mapped],
    }
