import shutil

import numpy as np
import pytest

from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.views import Unlabelled, training_views
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config


@pytest.fixture
def folder(tmp_path):
    samples.write_images(tmp_path / "set", [f"{n % 2}/{n}.png" for n in range(20)], (4, 8, 3))
    (tmp_path / "set" / "0" / "1.png").write_text("damaged")
    return tmp_path / "set"


def test_training_views_are_the_training_rows(folder, caplog):
    config = data_config(folder, skip_damaged=True, image_size=4, fit="crop")
    dataset = load_dataset(config)
    train = dataset.train
    caplog.clear()
    images, aspects = training_views(dataset, Geometry(4, 8, 3), config)
    np.testing.assert_array_equal(images[:, :, 2:6], train.images)
    assert aspects.tolist() == [2.0] * len(train)
    assert not caplog.text


def test_views_of_arrays():
    config, arrays = data_config(train_limit=9), samples.arrays()
    dataset = load_dataset(config, arrays)
    images, _ = training_views(dataset, Geometry(4, 4, 3, crop=0.5), config)
    np.testing.assert_array_equal(images, dataset.train.images[:, 2:6, 2:6])


def test_unlabelled_views_keep_their_order_and_digest(folder, tmp_path, caplog):
    here = Unlabelled.at(folder, data_config())
    whole, aspects = here.views(Geometry(4, 8, 3), data_config())
    assert len(whole) == len(aspects) == 20
    assert "1.png" in caplog.text
    moved = Unlabelled.at(shutil.move(folder, tmp_path / "moved"), data_config())
    square, _ = moved.views(Geometry(4, 4, 3), data_config())
    np.testing.assert_array_equal(square, whole[:, :, 2:6])
    assert moved.digest == here.digest
    with pytest.raises(UserError, match="No such file"):
        Unlabelled.at(folder, data_config())
