"""scikit-learn's handwritten digits: 1,797 images of 8×8 pixels that need no download."""

import numpy as np

from multiverse_jax.data.sources.source import Listing, Part, Source
from multiverse_jax.data.splitting import hold_out

_TEST_FRACTION = 0.2
_WHITE = 16


def digits_source() -> Source:
    return Source("digits", "the digits", "digits", _read)


def _read() -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[..., None] * 255 / _WHITE).round().astype(np.uint8)
    labels = digits.target.astype(np.int32)
    test = hold_out(labels, _TEST_FRACTION)
    parts = {
        split: Part.whole(images[rows], labels[rows])
        for split, rows in {"train": ~test, "test": test}.items()
    }
    return Listing(parts, tuple("0123456789"))
