import shutil

import numpy as np
import pytest

from multiverse_jax.data.loading import load_dataset, load_held_out, load_labelled, load_target
from multiverse_jax.data.survey import with_input_chosen
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config


def test_splits_partition_the_images_and_statistics_come_from_training_alone():
    images = samples.pixels(100)
    dataset = load_dataset(data_config(), {"x_train": images, "y_train": np.arange(100) % 4})
    splits = dataset.train, dataset.validation, dataset.test
    assert [len(split) for split in splits] == [72, 8, 20]
    assert {i.tobytes() for split in splits for i in split.images} == {i.tobytes() for i in images}
    train = dataset.train.images / 255
    np.testing.assert_allclose(dataset.preprocessing.mean, train.mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(dataset.preprocessing.std, train.std(axis=(0, 1, 2)))


def test_the_digest_follows_every_pixel():
    data = samples.arrays()
    before = load_dataset(data_config(), data).digest
    data["x_test"][3, 1, 1, 1] ^= 1
    assert load_dataset(data_config(), data).digest != before


@pytest.mark.parametrize("names", [{}, {"class_names": list("abcd")}])
def test_target_classes_leave_training_and_evaluation(tmp_path, names):
    data, path = samples.arrays(), tmp_path / "a.npz"
    np.savez(path, **data, **names)
    config = data_config(path, target_classes=(0, 2))
    dataset = load_dataset(config)
    assert dataset.class_names == (("b", "d") if names else ("1", "3"))
    np.testing.assert_array_equal(dataset.test.images, data["x_test"][1::2])
    np.testing.assert_array_equal(dataset.target.images, data["x_test"][0::2])
    target = load_target(path, "", dataset.preprocessing, config, dataset.lineage)
    np.testing.assert_array_equal(target.images, dataset.target.images)
    np.savez(tmp_path / "unnamed.npz", **data)
    for file in (path, tmp_path / "unnamed.npz"):
        _, split, _ = labelled(file, dataset, config)
        assert split.labels.tolist() == dataset.test.labels.tolist() == [0, 1] * 3


def test_tuning_classes_stand_in_for_the_target_with_their_training_images(tmp_path):
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (2, 30, 4, 4, 3), np.uint8), np.arange(30) % 6
    path = tmp_path / "a.npz"
    np.savez(path, x_train=images[0], y_train=labels, x_test=images[1], y_test=labels)
    dataset = load_dataset(data_config(path, target_classes=(4, 5), tuning_classes=(0, 2)))
    assert (dataset.class_names, dataset.target.class_names) == (("1", "3"), ("0", "2"))
    np.testing.assert_array_equal(dataset.target.images, images[0][np.isin(labels, (0, 2))])
    for classes, message in {
        (0, 4): "both have '?4",
        (0,): "at least two.*tuning_classes",
        (0, 9): "tuning_classes has 9",
    }.items():
        with pytest.raises(UserError, match=message):
            load_dataset(data_config(path, target_classes=(4, 5), tuning_classes=classes))


def as_stored(config, dataset):
    return with_input_chosen(config, np.array([dataset.preprocessing.image_shape]))


def labelled(path, dataset, config):
    config = as_stored(config, dataset)
    return load_labelled(path, dataset.preprocessing, dataset.class_names, config, dataset.lineage)


def test_evaluation_refuses_an_unknown_class_even_in_a_held_out_position(tmp_path):
    samples.write_folder(tmp_path / "set", ["ant", "bee", "cat", "dog"])
    samples.write_folder(tmp_path / "other", ["ant", "antt", "dog"])
    config = data_config(tmp_path / "set", target_classes=(1, 2))
    with pytest.raises(UserError, match=r"does not know.*antt"):
        labelled(tmp_path / "other", load_dataset(config), config)


def test_training_images_are_never_scored_as_test_images(tmp_path):
    samples.write_folder(tmp_path / "set", ["cat", "emu"])
    config = data_config(tmp_path / "set")
    dataset, moved = load_dataset(config), shutil.copytree(tmp_path / "set", tmp_path / "moved")
    for name, split, _ in (
        load_held_out(as_stored(config, dataset), dataset.lineage),
        labelled(moved, dataset, config),
    ):
        assert name == "test"
        np.testing.assert_array_equal(split.images, dataset.test.images)

    samples.write_folder(tmp_path / "set", ["cat"], each=6, seed=1)
    with pytest.raises(UserError, match="has changed since training"):
        load_held_out(as_stored(config, dataset), dataset.lineage)
    assert labelled(tmp_path / "set", dataset, config)[0] == "all"
    with pytest.raises(UserError, match="Give --data"):
        load_held_out(data_config(name="svhn"), dataset.lineage)


def test_verification_knows_the_training_data_by_its_content(tmp_path):
    for name, classes in {"own": 4, "copy": 4, "new": 6}.items():
        np.savez(tmp_path / f"{name}.npz", **samples.arrays(classes))

    def target(name, **fields):
        config = data_config(tmp_path / "own.npz", **fields)
        dataset = load_dataset(config)
        return load_target(tmp_path / name, "", dataset.preprocessing, config, dataset.lineage)

    with pytest.raises(UserError, match="trained on"):
        target("copy.npz")
    assert target("copy.npz", target_classes=(1, 2)).class_names == ("1", "2")
    assert len(target("new.npz", target_classes=(1, 2)).class_names) == 6


@pytest.mark.parametrize(
    ("people", "seed", "message"),
    [(["ann lee", "Cy"], 1, "ann lee"), (["Cy", "Di"], 0, "also training"), (["1", "Cy"], 1, "")],
)
def test_a_target_that_was_trained_on(tmp_path, caplog, people, seed, message):
    samples.write_folder(tmp_path / "source", ["Ann_Lee", "1"])
    samples.write_folder(tmp_path / "target", people, seed=seed)
    config = data_config(tmp_path / "source", target_path=str(tmp_path / "target"))
    if message:
        with pytest.raises(UserError, match=message):
            load_dataset(config)
    else:
        assert load_dataset(config).target.class_names == ("1", "Cy")
        assert "classes numbered 1" in caplog.text
