import numpy as np

from multiverse_jax.data.dataset import Split
from multiverse_jax.inference.scoring import Scores, _worst_rows


def test_further_shots_of_a_thing_come_after_the_other_mistakes():
    labels, said = np.zeros(5, int), np.array([1, 1, 1, 1, 0])
    scores = Scores(labels, said, None, np.array([8.0, 9, 7, 2, 0.1]), None, None)
    split = Split(np.zeros((5, 1, 1, 1)), labels, groups=np.array([4, 4, 4, 5, 6]))
    assert _worst_rows(scores, split, 10).tolist() == [1, 3, 0, 2]
