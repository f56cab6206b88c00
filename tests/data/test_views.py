import shutil

import numpy as np
import pytest

from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.views import training_views, unlabelled_views
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config


@pytest.fixture
def folder(tmp_path):
    samples.write_images(tmp_path / "set", [f"{n % 2}/{n}.png" for n in range(20)], (4, 8, 3))
    (tmp_path / "set" / "0" / "1.png").write_text("damaged")
    return tmp_path / "set"


def test_training_views_are_the_training_rows(folder, caplog):
    config = data_config(folder, skip_damaged=True, image_size=4)
    train = load_dataset(config).train
    caplog.clear()
    images, aspects = training_views(config, None, Geometry(4, 8, 3))
    np.testing.assert_array_equal(images[:, :, 2:6], train.images)
    assert aspects.tolist() == [2.0] * len(train)
    assert not caplog.text


def test_views_of_arrays():
    config, arrays = data_config(train_limit=9), samples.arrays()
    images, _ = training_views(config, arrays, Geometry(4, 4, 3, crop=0.5))
    np.testing.assert_array_equal(images, load_dataset(config, arrays).train.images[:, 2:6, 2:6])


def test_unlabelled_views_keep_their_order_and_digest(folder, tmp_path, caplog):
    whole, aspects, digest = unlabelled_views(folder, Geometry(4, 8, 3), data_config())
    assert len(whole) == len(aspects) == 20
    assert "1.png" in caplog.text
    moved = shutil.move(folder, tmp_path / "moved")
    square, _, same = unlabelled_views(moved, Geometry(4, 4, 3), data_config())
    np.testing.assert_array_equal(square, whole[:, :, 2:6])
    assert same == digest
    with pytest.raises(UserError, match="No such file"):
        unlabelled_views(folder, Geometry(4, 4, 3), data_config())
