import pickle
import types
import zipfile

import numpy as np
import pytest

from multiverse_jax.data.loading import load_dataset, load_labelled
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config


def load(path, name="custom", **fields):
    return load_dataset(data_config(path, name, validation_fraction=0.0, **fields))


def assert_holds(dataset, data):
    for name, split in {"train": dataset.train, "test": dataset.test}.items():
        np.testing.assert_array_equal(split.images, data[f"x_{name}"])
        np.testing.assert_array_equal(split.labels, data[f"y_{name}"])


def test_digits():
    digits = load("", "digits")
    assert digits.train.images.shape == (1438, 8, 8, 1)
    assert digits.train.images.max() == 255
    assert set(np.bincount(digits.test.labels)) <= {35, 36, 37}


def test_svhn_labels_are_the_digits_and_extra_is_optional(tmp_path):
    data = samples.write_svhn(tmp_path, ("train", "test", "extra"))
    assert_holds(load(tmp_path / "train_32x32.mat", "svhn"), data)
    np.testing.assert_array_equal(
        load(tmp_path, "svhn", extra=True).train.images[20:], data["x_extra"]
    )


@pytest.mark.parametrize("kept", [0, 100, 5000, None])
def test_svhn_with_a_missing_or_damaged_file(tmp_path, kept):
    samples.write_svhn(tmp_path)
    file = tmp_path / "test_32x32.mat"
    if kept is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"test_32x32\.mat"):
        load(tmp_path, "svhn")


@pytest.mark.parametrize("classes", [10, 100])
def test_every_packing_of_cifar_is_the_same_data(tmp_path, classes):
    digests = set()
    for pickled in (False, True):
        data, files = samples.cifar_files(classes, pickled)
        unpacked = tmp_path / str(pickled) / f"cifar-{classes}-batches"
        unpacked.mkdir(parents=True)
        for name, content in files.items():
            (unpacked / name).write_bytes(content)
        archive = samples.write_archive(tmp_path / f"{pickled}.tar.gz", files)
        for path in (archive, unpacked, unpacked.parent):
            dataset = load(path, f"cifar{classes}")
            assert_holds(dataset, data)
            digests.add(dataset.digest)
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("pickled", "change", "message"),
    [
        (False, {"test_batch.bin": bytes(100)}, "middle of an image"),
        (False, {"test_batch.bin": bytes([10]) * 3073}, "label 10"),
        (True, {"test_batch": pickle.dumps(print)}, "would run builtins.print"),
    ],
)
def test_bad_cifar_files(tmp_path, pickled, change, message):
    archive = samples.write_archive(
        tmp_path / "c.tgz", samples.cifar_files(10, pickled)[1] | change
    )
    with pytest.raises(UserError, match=message):
        load(archive, "cifar10")


def test_a_cifar_archive_that_is_the_wrong_one_or_cut_short(tmp_path):
    archive = samples.write_archive(tmp_path / "c.tgz", samples.cifar_files(10)[1])
    with pytest.raises(UserError, match="holds cifar10, not cifar100"):
        load(archive, "cifar100")
    archive.write_bytes(archive.read_bytes()[:-6])
    with pytest.raises(UserError, match="damaged"):
        load(archive, "cifar10")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_equals_arrays_in_memory(tmp_path, save):
    data = samples.arrays()
    save(tmp_path / "a.npz", **data | {"x_test": np.asfortranarray(data["x_test"])})
    dataset = load(tmp_path / "a.npz")
    assert_holds(dataset, data)
    assert dataset.digest == load_dataset(data_config(validation_fraction=0.0), data).digest


def test_a_flipped_bit_in_an_npz(tmp_path):
    np.savez(tmp_path / "a.npz", **samples.arrays())
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[6000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": np.full(12, -1)}, "label -1"),
        ({"y_test": np.full(12, 4)}, "label 4"),
        ({"y_train": np.r_[255, np.arange(39) % 4]}, "label 255"),
        ({"y_test": np.full(12, 0.5)}, "whole numbers"),
        ({"class_names": ["a", "b"]}, "label 2"),
        ({"y_train": np.eye(40)}, "argmax"),
        ({"x_val": samples.pixels(2)}, "y_val"),
        ({"x_tset": samples.pixels(2)}, "x_tset"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(UserError, match=message):
        load_dataset(data_config(), samples.arrays() | change)


def test_labels_may_be_text():
    data = {"x_train": samples.pixels(3), "y_train": ["dog", "cat", "dog"]}
    dataset = load_dataset(data_config(validation_fraction=0.0, test_fraction=0.0), data)
    assert (dataset.class_names, dataset.train.labels.tolist()) == (("cat", "dog"), [1, 0, 1])


def test_a_class_missing_from_one_split_shifts_no_number(tmp_path):
    samples.write_folder(tmp_path / "set" / "Train", ["cat", "dog", "train"])
    images = samples.write_folder(tmp_path / "set" / "test", ["train"], each=2, seed=1)
    (tmp_path / "set" / "test" / "train" / "._junk.png").write_text("not an image")
    dataset = load(tmp_path / "set")
    assert dataset.test.labels.tolist() == [2, 2]
    np.testing.assert_array_equal(dataset.test.images, images)
    names = ("train", "dog")
    _, split, _ = load_labelled(
        tmp_path / "set" / "test", dataset.preprocessing, names, data_config(), dataset.lineage
    )
    assert split.labels.tolist() == [0, 0]


def test_mixed_sizes_and_numbered_folders(tmp_path):
    samples.write_folder(tmp_path / "set", ["10", "2"], shape=(12, 20, 3))
    samples.write_folder(tmp_path / "set", ["1"], shape=(30, 30))
    dataset = load(tmp_path / "set")
    assert dataset.class_names == ("1", "2", "10")
    assert dataset.test.images.shape[1:] == (13, 17, 3)


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("digits", ".", "would be ignored"),
        ("custom", "absent", "No such file"),
        ("custom", ".", "no class folders"),
        ("svhn", ".", r"train_32x32\.mat and test_32x32\.mat"),
    ],
)
def test_wrong_paths(tmp_path, name, path, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path / path, name)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat", float("nan"), "dog"], "missing"),
        (np.array(["cat", None, "dog"], object), "missing"),
        ([0, float("nan"), 1], "label nan"),
        ([b"\xe8", b"\xe9", b"a"], "not UTF-8"),
    ],
)
def test_missing_and_garbled_labels_are_no_classes(labels, message):
    with pytest.raises(UserError, match=message):
        load_dataset(data_config(), {"x_train": samples.pixels(3), "y_train": labels})


def test_other_names_of_arrays_are_understood_or_told(tmp_path, caplog):
    data = samples.arrays()
    names = {f"{key[2:]}_{'images' if 'x' in key else 'labels'}": x for key, x in data.items()}
    np.savez(tmp_path / "a.npz", **names, x_tset=data["x_test"])
    for _ in ("decoded", "from the cache"):
        caplog.clear()
        assert_holds(load(tmp_path / "a.npz"), data)
        assert "x_tset" in caplog.text


def test_an_npz_that_claims_more_than_memory(tmp_path, monkeypatch):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 64, 64, 3)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x_train.npy", "w") as x:
        np.lib.format.write_array_header_1_0(x, header)
    with pytest.raises(UserError, match="claims 12,288,000,000,000 bytes"):
        load(tmp_path / "a.npz")
    np.savez_compressed(tmp_path / "b.npz", **samples.arrays())
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(available=1000))
    with pytest.raises(UserError, match="GB of memory"):
        load(tmp_path / "b.npz")
