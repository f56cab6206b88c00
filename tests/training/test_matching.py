"""An embedding that learns the principal components of another model's."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.reporting.curves import curve_pictures
from multiverse_jax.training.matching import leading_components, load_matched
from tests.tiny import TinyRun, interrupt

MATCHING = {"match.model": "cifar10_micro", "match.image_size": 16, "multiverse.copies": 1}


@given(st.integers(0, 99), st.integers(1, 6))
def test_targets_are_half_whitened_principal_components(seed, count):
    random = np.random.default_rng(seed)
    embeddings = 3 + random.normal(size=(50, 6)) * 2.0 ** np.arange(6)
    left, lengths, _ = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
    expected = (left * np.sqrt(lengths))[:, :count]
    expected /= np.sqrt(np.mean(expected**2))
    found = leading_components(embeddings.astype("f4"), count)
    np.testing.assert_allclose(found, expected * np.sign((found * expected).sum(0)), atol=1e-3)
    reordered = leading_components(embeddings[::-1].astype("f4"), count)
    np.testing.assert_allclose(reordered[::-1], found, atol=1e-3)


@pytest.mark.parametrize("embeddings", [np.ones((5, 4), "f4"), np.eye(4, dtype="f4")[:2]])
def test_directions_in_which_nothing_varies_stay_small(embeddings):
    assert np.abs(leading_components(embeddings, 4)[:, 1:]).max() < 1e-2


def test_a_step_adds_the_weighted_difference_to_the_loss():
    settings = {"model.maps": 3, "model.embedding": 4, "train.clip_norm": 0, "train.momentum": 0}
    settings |= {"train.warmup_steps": 0, "train.learning_rate": 1, "match.weight": 3}
    random = np.random.default_rng(0)
    batch = {"image": random.normal(size=(5, 8, 8, 1)), "embedding": random.normal(size=(5, 4))}
    batch = jax.tree.map(np.float32, batch) | {"label": np.arange(5) % 2}
    biases = []
    for matched in ("", "cifar10_micro"):
        config = mv.make_config(settings | {"match.model": matched})
        model = mv.build_model(config, 2)
        state = mv.create_state(config, model, (8, 8, 1), 10)
        after, metrics = jax.jit(mv.make_train_step(config, model, 10))(state, batch)
        biases.append(np.float64(after.params["embedding"]["bias"][0]))
    gap = (
        np.float64(model.apply(state.variables, batch["image"], method="embed"))
        - batch["embedding"]
    )
    assert metrics["mismatch"] == pytest.approx(np.mean(gap**2), rel=1e-5)
    np.testing.assert_allclose(biases[0] - biases[1], 3 * 2 * gap.sum(0) / gap.size, atol=1e-5)


def test_a_run_learns_its_targets_and_resumes_exactly(tmp_path):
    run, settings = TinyRun.create(tmp_path), MATCHING | {"match.weight": 4, "train.epochs": 12}
    with pytest.raises(mv.UserError, match=r"trained on \(dog\)"):
        run.train(settings)
    settings["data.target_classes"] = (1, 4)
    run.train(settings)
    found = [r["mismatch"] for r in run.folder.read_metrics() if "mismatch" in r]
    assert found[-1] < 0.9 * found[0]
    assert "mismatch" in [p.name for p in curve_pictures(run.folder.read_metrics(), None)]
    interrupt(stopped := run.at(tmp_path / "stopped"), 7, settings)
    stopped.train(settings)
    stopped.assert_same_as(run)
    with pytest.raises(mv.UserError, match=r"match\.digest was"):
        run.train(settings | {"match.image_size": 24})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.embedding": 0}, "must be from 1"),
        ({"model.embedding": 65}, "embedding of 64"),
        ({"match.image_size": 4}, "cannot take images of 4×4"),
        ({"match.model": "", "match.digest": "abc"}, "needs the model"),
        ({"augment.mixup": 1}, "cannot go with"),
    ],
)
def test_what_cannot_be_matched_is_refused(tmp_path, settings, message):
    config = mv.load_config("digits", MATCHING | {"model.embedding": 4} | settings)
    with pytest.raises(mv.UserError, match=message):
        mv.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_matched_model_sees_its_own_size_unless_told():
    config = mv.make_config({"match.model": "cifar10_micro", "model.embedding": 4})
    assert load_matched(config).preprocessing.image_shape == (32, 32, 3)
