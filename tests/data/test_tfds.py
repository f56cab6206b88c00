"""Sets prepared by tensorflow-datasets."""

import importlib.util
import io
import socket
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.sources import tfds as source
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config

IMAGES = samples.pixels(20)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Stops, and fails the test on, any attempt to look up another host."""
    attempts, lookup = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            attempts.append(host)
            raise socket.gaierror(host)
        return lookup(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    assert not attempts


class TinyPictures(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "photo": tfds.features.Image(),
            "kind": tfds.features.ClassLabel(names=["a", "b"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for row, image in enumerate(IMAGES):
            file = io.BytesIO()
            Image.fromarray(image).save(file, "png")
            yield row, {"photo": io.BytesIO(file.getvalue()), "kind": row % 2}


def assert_is_tiny_pictures(dataset):
    splits = dataset.train, dataset.validation, dataset.test
    found = {i.tobytes(): n for s in splits for i, n in zip(s.images, s.labels, strict=True)}
    assert found == {image.tobytes(): row % 2 for row, image in enumerate(IMAGES)}
    assert dataset.class_names == ("a", "b")
    assert np.bincount(dataset.test.labels).tolist() == [2, 2]


def test_a_set_is_prepared_by_name(capsys):
    assert_is_tiny_pictures(load_dataset(data_config(name="tfds:tiny_pictures")))
    assert not capsys.readouterr().out


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_a_prepared_folder(tmp_path, file_format):
    TinyPictures(data_dir=tmp_path / "tfds", file_format=file_format).download_and_prepare()
    assert_is_tiny_pictures(load_dataset(data_config(tmp_path / "tfds", "tfds:tiny_pictures")))


@pytest.mark.parametrize("answer", [None, RuntimeError("Already initialized")])
def test_tensorflow_loses_sight_of_the_gpus_before_it_is_used(tmp_path, monkeypatch, answer):
    libraries = mock.Mock()
    libraries.config.set_visible_devices.side_effect = answer
    libraries.builder.side_effect = libraries.as_dataset.side_effect = UserError("Far enough.")
    monkeypatch.setattr(tfds, "builder", libraries.builder)
    monkeypatch.setattr(tfds.decode, "SkipDecoding", lambda: None)
    monkeypatch.setitem(sys.modules, "tensorflow", libraries)
    with pytest.raises(UserError, match="Far enough"):
        source.prepare("tiny_pictures", tmp_path)
    with pytest.raises(UserError, match="Far enough"):
        source._examples(libraries, "train", "photo", "kind")
    assert libraries.mock_calls[::2] == [mock.call.config.set_visible_devices([], "GPU")] * 2


def test_tfrecord_works_with_the_extra_and_names_it_otherwise(tmp_path):
    has_tensorflow = importlib.util.find_spec("tensorflow")
    file_format = "tfrecord" if has_tensorflow else "array_record"
    builder = TinyPictures(data_dir=tmp_path / "tfds", file_format=file_format)
    builder.download_and_prepare()
    if has_tensorflow:
        assert_is_tiny_pictures(load_dataset(data_config(builder.data_dir)))
        return
    info = builder.data_path / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(UserError, match="the tensorflow extra"):
        load_dataset(data_config(builder.data_dir))


@pytest.mark.parametrize(("name", "message"), [("mnsit", "no set called"), ("hub:x", "community")])
def test_bad_names(name, message):
    with pytest.raises(UserError, match=message):
        load_dataset(data_config(name=f"tfds:{name}"))
