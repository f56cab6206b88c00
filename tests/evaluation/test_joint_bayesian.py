import numpy as np
import pytest
from scipy.stats import multivariate_normal

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.joint_bayesian import JointBayesian
from multiverse_jax.evaluation.verification import cosine_scores, roc

FIRST, SECOND = np.triu_indices(12, 1)


def sample(sizes, dimensions=3):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    identities = 2 * rng.normal(size=(len(sizes), dimensions))
    noise = rng.normal(size=(len(labels), dimensions)) @ rng.normal(size=(dimensions, dimensions))
    return 5 + identities[labels] + noise, labels


def covariances(model):
    back = np.linalg.inv(model.projection)
    return back.T @ np.diag(model.between) @ back, back.T @ back


def class_covariance(between, within, images):
    return np.kron(np.ones((images, images)), between) + np.kron(np.eye(images), within)


@pytest.mark.parametrize(("sizes", "dimensions"), [([1, 2, 5, 9] * 3, 3), ([8, 20, 30], 6)])
def test_scores_are_the_log_ratio_of_two_gaussian_densities(sizes, dimensions):
    rows, labels = sample(sizes, dimensions)
    model = JointBayesian.fit(rows, labels)
    between, within = covariances(model)
    stacked = np.hstack([rows[FIRST] - model.mean, rows[SECOND] - model.mean])
    same = multivariate_normal(cov=class_covariance(between, within, 2))
    different = multivariate_normal(cov=np.kron(np.eye(2), between + within))
    np.testing.assert_allclose(
        model.scores(rows, FIRST, SECOND),
        same.logpdf(stacked) - different.logpdf(stacked),
        rtol=1e-7,
    )
    assert np.sum(model.between > 1e-8) == min(dimensions, len(sizes) - 1)


def test_equal_classes_give_the_closed_form_estimate():
    rows, labels = sample([6] * 40)
    means = np.stack([rows[labels == label].mean(axis=0) for label in range(40)])
    within = (rows - means[labels]).T @ (rows - means[labels]) / (240 - 40)
    between = np.cov(means.T, bias=True) - within / 6
    fitted = covariances(JointBayesian.fit(rows, labels, tolerance=1e-10))
    np.testing.assert_allclose(fitted, [between, within], atol=1e-7)


def test_unequal_classes_give_a_maximum_of_the_likelihood():
    rows, labels = sample([1, 2, 3, 12] * 4)
    groups = [rows[labels == label] - rows.mean(axis=0) for label in range(16)]

    def likelihood(between, within):
        return sum(
            multivariate_normal.logpdf(x.ravel(), cov=class_covariance(between, within, len(x)))
            for x in groups
        )

    fitted = np.array(covariances(JointBayesian.fit(rows, labels, tolerance=1e-10)))
    best = likelihood(*fitted)
    for nudge in np.random.default_rng(1).normal(0, 1e-3, (4, 2, 3, 3)):
        for change in (np.eye(3) + nudge, np.eye(3) - nudge):
            assert likelihood(*(change @ fitted @ change.mT)) < best


@pytest.mark.parametrize("dimensions", [16, 200])
def test_rounding_noise_in_the_null_space_changes_no_score(dimensions):
    rows, labels = sample([4, 7, 9] * 3)
    lift = np.random.default_rng(2).normal(size=(3, dimensions)).astype(np.float32)
    lifted = rows.astype(np.float32) @ lift + 1
    model = JointBayesian.fit(lifted.astype(np.float64), labels)
    assert model.projection.shape == (dimensions, 3)
    expected = JointBayesian.fit(rows, labels).scores(rows, FIRST, SECOND)
    np.testing.assert_allclose(model.scores(lifted, FIRST, SECOND), expected, atol=1e-3, rtol=1e-4)


def test_it_beats_the_cosine_on_unseen_classes():
    rows, labels = sample([6] * 60, dimensions=8)
    source = labels < 45
    model = JointBayesian.fit(rows[source], labels[source])
    rows, labels = rows[~source], labels[~source]
    first, second = np.triu_indices(len(rows), 1)
    same = labels[first] == labels[second]
    cosine = roc(cosine_scores(rows, first, second), same).auc
    assert roc(model.scores(rows, first, second), same).auc > cosine + 0.1


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2]])
def test_too_few_classes_or_images_are_refused(labels):
    with pytest.raises(UserError, match="two or more classes"):
        JointBayesian.fit(np.eye(3), labels)


def test_embeddings_of_another_model_are_refused():
    with pytest.raises(UserError, match="fitted on 3"):
        JointBayesian.fit(*sample([5, 5])).scores(np.eye(2), [0], [1])


@pytest.mark.parametrize("spread", [1, 5])
def test_all_pairs_accuracy_matches_a_search_over_listed_pairs(spread):
    rows, labels = sample([10, 12, 8, 10])
    model = JointBayesian.fit(rows, labels)
    rows = model.mean + spread * (rows - model.mean)
    first, second = np.triu_indices(len(rows), 1)
    scores, same = model.scores(rows, first, second), labels[first] == labels[second]
    best = max(np.mean(scores[same] > t) + np.mean(scores[~same] <= t) for t in scores) / 2
    assert model.all_pairs_accuracy(rows, labels) == pytest.approx(best, abs=1e-12)
