import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestCentroid, NearestNeighbors
from sklearn.preprocessing import normalize

import multiverse_jax as mv
from multiverse_jax.evaluation import arrays
from multiverse_jax.evaluation.few_shot import draw_episodes, few_shot_accuracy, identification_rate
from multiverse_jax.evaluation.retrieval import nearest, retrieval
from multiverse_jax.evaluation.strangers import KnownRule

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.permutation(np.repeat(np.arange(12), np.arange(1, 13)))
EMBEDDINGS = RANDOM.normal(size=(12, 8))[LABELS] + 0.8 * RANDOM.normal(size=(len(LABELS), 8))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 200)


def test_retrieval_agrees_with_scikit_learns_neighbours():
    search = NearestNeighbors(n_neighbors=len(LABELS) - 1, metric="cosine").fit(EMBEDDINGS)
    each = []
    for right in LABELS[search.kneighbors(return_distance=False)] == LABELS[:, None]:
        if r := right.sum():
            precisions = [right[: k + 1].mean() for k in range(r) if right[k]]
            each.append((right[0], right[:5].any(), sum(precisions) / r))
    assert retrieval(EMBEDDINGS, LABELS) == pytest.approx(np.mean(each, axis=0))


def test_of_equal_neighbours_the_first_wins_in_whatever_order_they_come():
    parts = [(np.array(rows), np.ones((3, 2))) for rows in ([8, 2, 6], [1, 9, 4])]
    assert nearest(np.ones((1, 2)), parts, 4)[0].tolist() == [[1, 2, 4, 6]]
    assert nearest(np.ones((1, 2)), parts, 9)[0].shape == (1, 6)


def test_an_episode_keeps_examples_queries_and_strangers_apart():
    for examples, queries, strangers in draw_episodes(LABELS, 4, 3, 50):
        assert (LABELS[examples] == LABELS[queries, None]).all()
        assert len({*examples.ravel(), *queries}) == 16
        assert len({*LABELS[queries], *LABELS[strangers]}) == 8


@pytest.mark.filterwarnings("ignore")
def test_few_shot_and_identification_agree_with_scikit_learn():
    accuracies, right, scores, stranger_scores = [], [], [], []
    for examples, queries, strangers in draw_episodes(LABELS, 5, 2, 60):
        rows = examples.ravel()
        fitted = NearestCentroid().fit(normalize(EMBEDDINGS[rows]), LABELS[rows])
        cosines = cosine_similarity(EMBEDDINGS, fitted.centroids_)
        named = fitted.classes_[cosines[queries].argmax(axis=1)] == LABELS[queries]
        accuracies.append(named.mean())
        right += [*named]
        scores += [*cosines[queries][named].max(axis=1, initial=-1)]
        stranger_scores += [*cosines[strangers].max(axis=1)]
    expected = np.mean(accuracies), 1.96 * np.std(accuracies, ddof=1) / np.sqrt(60)
    assert few_shot_accuracy(EMBEDDINGS, LABELS, 5, 2, 60) == pytest.approx(expected)

    known = [1] * len(scores) + [0] * len(stranger_scores)
    false, true, _ = roc_curve(known, scores + stranger_scores, drop_intermediate=False)
    for rate in (0, 0.1, 1):
        found = identification_rate(EMBEDDINGS, LABELS, rate, 5, 2, 60)
        assert found == pytest.approx(true[false <= rate].max() * np.mean(right))


def test_episodes_that_cannot_be_drawn_are_refused():
    with pytest.raises(mv.UserError, match="there are 11"):
        few_shot_accuracy(EMBEDDINGS, LABELS, 12)
    with pytest.raises(mv.UserError, match="none is left"):
        identification_rate(np.eye(4), [0, 0, 1, 1], 0.1, ways=2)


def test_a_fitted_rule_measures_mahalanobis_distance_under_probabilistic_pca():
    random, labels = np.random.default_rng(1), np.arange(400) % 2
    rows = random.normal(size=(400, 8)) * [9, 5, 4, 3, 1, 1, 1, 1] + 6 * labels[:, None]
    means = np.stack([rows[labels == n].mean(axis=0) for n in (0, 1)])
    pca = PCA(4).fit(rows - means[labels])
    expected = cdist(rows, means, "mahalanobis", VI=pca.get_precision() * pca.noise_variance_)
    found = KnownRule.fit(rows, labels, unit_length=False).distances(rows)
    np.testing.assert_allclose(found, expected.min(axis=1), atol=0.15)
    assert not KnownRule.fit(np.ones((40, 8)), labels[:40], False).distances(np.ones((1, 8))) > 1e-6
