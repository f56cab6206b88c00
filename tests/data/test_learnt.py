import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from multiverse_jax.data.dataset import Pairs, Split, Target
from multiverse_jax.data.images import decode_images
from multiverse_jax.data.learnt import Learnt, Marks, sketches_of
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.target import unlearnt_target

GEOMETRY = Geometry(40, 48, 3)


def scenes(count, seed=0):
    blots = np.random.RandomState(seed).randint(0, 256, (count, 10, 12, 3)).astype(np.uint8)
    return np.stack([Image.fromarray(b).resize((96, 80), Image.Resampling.BICUBIC) for b in blots])


def pictures_of(images):
    return lambda geometry: decode_images(list(images), geometry)[0]


def record_of(images, geometry=GEOMETRY):
    return Learnt.marked(geometry, Marks.of(pictures_of(images)(geometry)))


def saved(image, size):
    Image.fromarray(image).resize(size).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def test_altered_copies_are_found_and_other_pictures_are_not():
    own = scenes(30)
    darker = (0.8 * own[3]).astype(np.uint8)
    asked = [own[0], saved(own[1], (72, 60)), own[2][:, ::-1], darker, *scenes(200, seed=1)]
    found = record_of(own).among(pictures_of(asked), len(asked))
    assert np.flatnonzero(found).tolist() == [0, 1, 2, 3]


def test_only_the_same_pixels_count_where_all_pictures_are_alike():
    photos = np.repeat(scenes(1), 20, axis=0)
    for n, photo in enumerate(photos):
        photo[4 * n : 4 * n + 6, 30:36] = 255
    found = record_of(photos[:10]).among(pictures_of(photos), 20)
    assert found.tolist() == [True] * 10 + [False] * 10


@pytest.mark.parametrize(("things", "shots"), [(4, 3), (12, 20)])
def test_a_copy_is_found_among_other_shots_of_its_thing(things, shots):
    noise = np.random.RandomState(0).normal(0, 25, (things * shots, 80, 96, 1))
    own = (scenes(things).repeat(shots, axis=0) + noise).clip(0, 255).astype(np.uint8)
    copies = [saved(image, (96, 80)) for image in own[::shots]]
    assert record_of(own).among(pictures_of(copies), things).all()


def test_records_of_several_geometries_join_and_forget_their_order():
    own, grey = scenes(9), Geometry(16, 16, 1, fit="pad")
    joined = record_of(own[:3]) | record_of(own[3:5], grey) | record_of(own[5:7])
    assert joined.among(pictures_of(own), 9).tolist() == [True] * 7 + [False] * 2
    forward, backward = record_of(own).stored()[1], record_of(own[::-1]).stored()[1]
    assert all(np.array_equal(forward[name], backward[name]) for name in forward)


def test_a_sketch_never_changes():
    """Model files hold them."""
    assert sketches_of(scenes(1))[0].tobytes().hex() == "3ed1dd20d3808ca6e2b4458fb0406698"


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]))
def test_a_sketch_is_that_of_the_picture_at_twice_its_size(height, width, channels):
    image = np.random.RandomState(0).randint(0, 256, (1, height + 3, width + 3, channels), np.uint8)
    twice = image.repeat(2, axis=1).repeat(2, axis=2)
    assert np.unpackbits(sketches_of(image) ^ sketches_of(twice)).sum() <= 1


def test_a_targets_pairs_survive_without_a_learnt_image():
    images = pictures_of(scenes(30))(GEOMETRY)
    first, second = np.array([0, 2, 28]), np.array([1, 3, 29])
    pairs = Pairs(first, second, np.array([True, False, True]), np.arange(3))
    target = Target(images, np.arange(30) % 2, ("a", "b"), pairs, lambda _: images)
    kept = unlearnt_target(target, Learnt.marked(GEOMETRY, Marks.of(images[2:3])))
    assert (len(kept.labels), kept.pairs.folds.tolist()) == (29, [0, 2])
    np.testing.assert_array_equal(kept.images[kept.pairs.second], images[[1, 29]])


def test_relatives_go_with_a_learnt_image():
    split = Split(scenes(4), np.zeros(4), groups=np.array([7, 2, 7, 3]))
    assert split.with_relatives(np.arange(4) == 0).tolist() == [True, False, True, False]
