"""How often the images of unequal classes are drawn."""

import numpy as np

# The value of `train.balanced` that favours rare classes in training, and not in the answers.
PARTLY = "partly"


def strata(labels: np.ndarray, balanced: bool | str) -> np.ndarray | None:
    """For each example its stratum, of which all are drawn equally often. None if there are none.

    To balance partly, a class is dealt into as many strata as the square root of its size over
    the smallest's. With one each, a class of a few images would crowd out the others' variety.

    >>> np.unique(strata(np.repeat([0, 1], [2, 18]), PARTLY), return_counts=True)[1].tolist()
    [2, 6, 6, 6]
    """
    if balanced != PARTLY:
        return labels if balanced else None
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    counts = np.sqrt(sizes / sizes.min()).round().astype(int)
    places = np.argsort(np.argsort(classes, kind="stable"))
    return (np.cumsum(counts) - counts)[classes] + places % counts[classes]
