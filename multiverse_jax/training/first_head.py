"""A head that is fitted before the first step, as in Kumar et al. 2022.

Under a head that knows nothing, the first gradients spoil the features of a pretrained trunk.
"""

import warnings

import numpy as np

# On standardised embeddings, against a loss that is summed over the images.
_WEIGHT_DECAY = 100
# Otherwise a feature that is nearly constant in training would get an enormous weight.
_LEAST_RELATIVE_SPREAD = 0.1


def fitted_head(
    embeddings: np.ndarray, labels: np.ndarray, num_classes: int, balanced: bool
) -> dict[str, np.ndarray]:
    """The weights of a logistic regression, shaped as those of a head with one copy."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    mean, spread = embeddings.mean(axis=0), embeddings.std(axis=0)
    spread = np.maximum(spread, _LEAST_RELATIVE_SPREAD * spread.mean() or 1)
    # Smaller inputs need larger weights, so this sets the decay, whose argument is being renamed.
    spread = spread * _WEIGHT_DECAY**0.5
    regression = LogisticRegression(tol=1e-5, class_weight="balanced" if balanced else None)
    with warnings.catch_warnings():
        # It is only a start. With few images a class, scikit-learn also suspects a regression.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        regression.fit((embeddings - mean) / spread, labels)
    kernel, bias = np.zeros((len(mean), num_classes), np.float32), np.zeros(num_classes, np.float32)
    # Of two classes, only the second gets weights.
    columns = regression.classes_[-len(regression.coef_) :]
    kernel[:, columns] = (regression.coef_ / spread).T
    bias[columns] = regression.intercept_ - mean @ kernel[:, columns]
    return {"kernel": kernel[None], "bias": bias[None]}
