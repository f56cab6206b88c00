"""Enrolment on made-up embeddings, whose classes are clouds around an off-centre mean."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.evaluation.thresholds import Evidence
from multiverse_jax.inference.recognising import Examples, classes_after, enrolled
from tests.inference.random_models import random_model

WIDTH = 24
# Every class varies most along the first two axes.
SPREADS = np.where(np.arange(WIDTH) < 2, 4.0, 0.5)


@pytest.fixture(scope="module")
def base():
    return random_model({"model.maps": 4, "model.embedding": WIDTH})


def clouds(random, classes, each):
    centres = 3 + random.normal(size=(classes, 1, WIDTH))
    rows = centres + SPREADS * random.normal(size=(classes, each, WIDTH))
    return unit_rows(rows.reshape(-1, WIDTH)).reshape(rows.shape)


def evidence(examples, strangers):
    classes, each, _ = examples.shape
    labels = np.repeat(np.arange(classes), each)
    rows, others = examples.reshape(-1, WIDTH), strangers.reshape(-1, WIDTH)
    return Evidence(examples.sum(axis=1), np.full(classes, each), rows, labels, others)


def enrol(model, rows, labels, remove=(), **options):
    hashes = np.ascontiguousarray(rows[:, 0]).view(np.uint64)
    names = classes_after(model, labels, remove)
    return enrolled(model, names, Examples(rows, labels, hashes), **options)


@pytest.mark.parametrize(
    ("classes", "each", "strangers", "lowest"),
    [(5, 5, 40, 0.035), (1, 1, 40, 0.035), (60, 1, 0, 0.03), (30, 3, 0, 0.03), (5, 5, 0, 0)],
)
def test_strangers_get_in_at_the_rate_that_was_asked(classes, each, strangers, lowest):
    random, rates = np.random.default_rng(0), []
    for _ in range(50):
        known = evidence(clouds(random, classes, each), clouds(random, strangers, 1))
        threshold, _ = known.threshold(0.05)
        rule = known.cones().rule(threshold.cosine)
        rates.append(rule.accepts(clouds(random, 200, 1)[:, 0]).mean())
    assert threshold.measured == (classes > 5 or strangers > 0)
    assert lowest < np.mean(rates) < 0.08


def test_centring_and_whitening_accept_more_than_plain_cosines():
    random = np.random.default_rng(0)
    own, strangers = clouds(random, 5, 108), clouds(random, 1050, 1)[:, 0]
    known, new = evidence(own[:, :8], strangers[:50]), own[:, 8:].reshape(-1, WIDTH)

    def accepted(score):
        return np.mean(score(new) > np.quantile(score(strangers[50:]), 0.95))

    plain = accepted(lambda rows: (rows @ unit_rows(known.sums).T).max(axis=1))
    assert accepted(lambda rows: known.cones().nearest(rows)[0]) > max(plain + 0.2, 0.85)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 6), st.integers(1, 4), st.floats(0.1, 0.95), st.integers(0, 99))
def test_the_rule_accepts_what_scores_above_its_cosine(classes, each, cosine, seed):
    random = np.random.default_rng(seed)
    own, strangers = clouds(random, classes, each + 20), clouds(random, 60, 1)[:, 0]
    cones = evidence(own[:, :each], strangers[:10]).cones()
    rows = np.concatenate([*own, strangers])
    cosines, _ = cones.nearest(rows)
    # The rule's centres are rounded.
    clear = np.abs(cosines - cosine) < 0.05
    np.testing.assert_array_equal(
        cones.rule(cosine).accepts(rows)[~clear], cosines[~clear] > cosine
    )


def test_a_class_that_is_far_from_all_the_others_is_still_known():
    examples = clouds(np.random.default_rng(0), 11, 1)
    examples[0] *= -1
    rule = evidence(examples, examples[:0]).cones().rule(0.9)
    assert rule.accepts(examples[:, 0]).all()


def test_enrolling_in_steps_gives_the_model_of_enrolling_at_once(base):
    random = np.random.default_rng(0)
    own, strangers = clouds(random, 4, 25), clouds(random, 40, 1)[:, 0]
    labels = np.repeat(list("abcx"), 25).reshape(4, 25)
    at_once, _ = enrol(base, np.concatenate(own[:3]), [*labels[:3].flat], strangers=strangers)
    model, _ = enrol(base, np.concatenate(own[:, 13:]), [*labels[:, 13:].flat], strangers=strangers)
    model, _ = enrol(model, own[3, :4], ["c"] * 4)
    model, _ = enrol(model, np.concatenate(own[:2, :15]), [*labels[:2, :15].flat], remove=["x"])
    model, _ = enrol(model, own[2], ["c"] * 25, replace=True)
    assert model.enrolment.examples.shape == (30, WIDTH)
    np.testing.assert_array_equal(model.enrolment.examples, at_once.enrolment.examples)
    means = unit_rows(own[:3].mean(axis=1))
    np.testing.assert_allclose(model.params["head"]["kernel"][0].T, means, atol=1e-6)
    assert model.known_rule.radius == pytest.approx(at_once.known_rule.radius, rel=1e-3)


@pytest.mark.parametrize("same_photos", [True, False])
def test_a_former_stranger_is_none_while_it_is_enrolled(base, same_photos):
    random = np.random.default_rng(0)
    own, strangers = clouds(random, 5, 16), clouds(random, 60, 1)[:, 0]
    rows, labels = np.concatenate(own[:4, :6]), [*np.repeat(list("abcd"), 6)]
    mixed = np.concatenate([strangers, own[4, :10]])
    first, before = enrol(base, rows, labels, strangers=mixed)
    examples = own[4, :6] if same_photos else own[4, 10:]
    model, figures = enrol(first, examples, ["e"] * 6)
    _, clean = enrol(model, rows[:0], [], strangers=strangers)
    assert (model.enrolment.stranger_labels[60:] == 4).all()
    assert figures["threshold"] == pytest.approx(clean["threshold"], abs=0.04)
    _, after = enrol(model, rows[:0], [], remove=["e"])
    assert after["threshold"] == pytest.approx(before["threshold"], abs=1e-4)
