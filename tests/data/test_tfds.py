"""Downloads, from a server on loopback, and sets prepared by tensorflow-datasets."""

import hashlib
import http.server
import importlib.util
import io
import socket
import threading

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.sources import download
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


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requested.add(name)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.files[name])))
        self.end_headers()
        self.wfile.write(self.server.spoil(self.server.files[name]))


@pytest.fixture
def server(tmp_path, monkeypatch):
    samples.write_svhn(tmp_path / "site", ("train", "test", "extra"))
    samples.write_archive(tmp_path / "site/cifar-10-binary.tar.gz", samples.cifar_files(10)[1])
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {file.name: file.read_bytes() for file in (tmp_path / "site").iterdir()}
        server.requested, server.spoil = set(), bytes
        infos = {
            f"http://127.0.0.1:{server.server_port}/{name}": tfds.download.checksums.UrlInfo(
                len(content), hashlib.sha256(content).hexdigest(), name
            )
            for name, content in server.files.items()
        }
        monkeypatch.setattr(download, "url_infos", lambda name: infos)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("svhn", "train_32x32.mat"),
        ("cifar10", "cifar-10-binary.tar.gz"),
        ("cifar100", "cifar-100-binary.tar.gz"),
    ],
)
def test_tfds_has_a_checksum_for_each_official_file(name, file):
    (info,) = (info for url, info in download.url_infos(name).items() if url.endswith(f"/{file}"))
    assert len(info.checksum) == 64


@pytest.mark.parametrize(("name", "files"), [("svhn", 2), ("cifar10", 1)])
def test_only_the_needed_files_are_fetched_and_only_once(server, tmp_path, name, files):
    digest = load_dataset(data_config(name=name)).digest
    assert len(server.requested) == files
    server.requested.clear()
    assert load_dataset(data_config(name=name)).digest == digest
    assert not server.requested
    assert load_dataset(data_config(tmp_path / "site", name)).digest == digest


@pytest.mark.parametrize("spoil", [lambda content: content[:999], lambda content: content[::-1]])
def test_a_bad_download_is_never_used(server, spoil):
    server.spoil = spoil
    with pytest.raises(UserError, match="Cannot download"):
        load_dataset(data_config(name="svhn"))
    server.spoil = bytes
    assert len(load_dataset(data_config(name="svhn")).test) == 10


def test_without_a_network_the_message_names_files_and_flag(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=r"http.*train_32x32.*http.*test_32x32.*data\.path"):
        load_dataset(data_config(name="svhn"))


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
