import numpy as np
import pytest

from multiverse_jax.data import probe
from multiverse_jax.data.dataset import Split

DOWN, ACROSS = np.mgrid[:32, :32] - 15.5
PATTERNS = {
    "bar": abs(DOWN) < 4,
    "post": abs(ACROSS) < 4,
    "roof": DOWN < -6,
    "floor": DOWN > 6,
    "disc": np.hypot(DOWN, ACROSS) < 9,
    "rising": abs(DOWN + ACROSS) < 4,
    "falling": abs(DOWN - ACROSS) < 4,
    "blank": DOWN > 99,
}


def drawn(names, each=60, seed=0):
    """Thumbnails of noisy patterns, a class for each name."""
    labels = np.repeat(np.arange(len(names)), each)
    noise = np.random.default_rng(seed).integers(0, 60, (len(labels), 32, 32))
    images = noise + 150 * np.array([PATTERNS[name] for name in names])[labels]
    return Split(images.astype(np.uint8)[..., None], labels)


@pytest.mark.parametrize(
    ("names", "mirrors", "reason"),
    [
        (["bar", "post"], True, "no real harm"),
        (["bar", "rising"], True, "no real harm"),
        (["rising", "falling"], False, "left and right may matter"),
        (["blank", "blank"], False, "cannot tell"),
    ],
)
def test_mirroring_is_allowed_only_where_it_is_seen_to_keep_the_class(names, mirrors, reason):
    found = probe.probe(drawn(names), names)
    assert found.mirrors == mirrors
    assert reason in found.reason


def test_one_pair_of_mirrored_classes_among_many_forbids_it(monkeypatch):
    monkeypatch.setattr(probe, "_HARMLESS", 1.0)
    names = list(PATTERNS)
    found = probe.probe(drawn(names, each=40), names)
    assert not found.mirrors
    assert "'rising'" in found.reason or "'falling'" in found.reason


def test_copies_in_one_group_do_not_vouch_for_each_other():
    originals = drawn(["blank", "blank"], each=20)
    copies = originals.take(np.repeat(np.arange(40), 5))
    grouped = Split(copies.images, copies.labels, groups=np.repeat(np.arange(40), 5))
    assert probe.is_right_in_folds(copies).mean() > 0.75 > probe.is_right_in_folds(grouped).mean()


def test_the_sample_has_all_of_a_rare_class_and_is_bounded():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [9000, 20, 4000]))
    rows = probe.sample_rows(labels)
    assert np.bincount(labels[np.unique(rows)]).tolist() == [740, 20, 740]
    assert len(probe.sample_rows(np.arange(5000))) == probe.MOST_IMAGES


def test_a_single_group_or_class_tells_nothing():
    sample = drawn(["bar", "post"], each=3)
    one_group = Split(sample.images, sample.labels, groups=np.zeros(6, int))
    assert not probe.probe(one_group, "ab").mirrors
    assert not probe.probe(sample.take(np.arange(3)), "ab").mirrors


def tinted(colours, each=40):
    """Thumbnails of one noisy texture, a class for each colour."""
    labels = np.repeat(np.arange(len(colours)), each)
    noise = np.random.default_rng(0).normal(0, 8, (len(labels), 32, 32, 1))
    images = noise + np.array(colours)[labels, None, None]
    return Split(images.astype(np.uint8), labels)


@pytest.mark.parametrize(
    ("colours", "matters"),
    [
        pytest.param([(100,), (112,)], True, id="brightness"),
        pytest.param([(180, 140, 120), (186, 139, 115)], True, id="saturation"),
        pytest.param([(60,), (190,)], False, id="dark and light"),
        pytest.param([(200, 50, 50), (50, 200, 50)], False, id="hue"),
        pytest.param([(100,), (100,)], False, id="nothing to learn"),
    ],
)
def test_colour_matters_only_if_its_changes_confuse_the_classes(colours, matters):
    assert bool(probe.probe(tinted(colours), "ab").colour_matters) == matters


def test_shapes_may_be_recoloured():
    assert not probe.probe(drawn(["bar", "post", "disc"]), "abc").colour_matters


def test_close_shades_among_many_classes_are_named(monkeypatch):
    monkeypatch.setattr(probe, "_HARMLESS", 1.0)
    colours = [(200, 50, 50), (50, 200, 50), (90, 90, 90), (100, 100, 100), (110, 110, 110)]
    assert "'d'" in probe.probe(tinted(colours), "abcde").colour_matters
