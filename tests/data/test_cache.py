import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from multiverse_jax.data import cache, loading
from multiverse_jax.data.cache import cache_root, cached_folder
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config


def test_moved_data_is_not_decoded_again_but_changed_data_is(tmp_path, monkeypatch):
    samples.write_folder(tmp_path / "here", ["a", "b"])
    digest = load_dataset(data_config(tmp_path / "here")).digest
    shutil.move(tmp_path / "here", tmp_path / "there")
    with monkeypatch.context() as patch:
        patch.delattr(loading, "split_for_training")
        assert load_dataset(data_config(tmp_path / "there")).digest == digest
    samples.write_folder(tmp_path / "there", ["a"], seed=1)
    assert load_dataset(data_config(tmp_path / "there")).digest != digest


@pytest.mark.parametrize("name", ["train-images.npy", "test-labels.npy", "manifest.json"])
def test_a_truncated_entry_is_made_again(name):
    expected = np.array(load_dataset(data_config(), samples.arrays()).train.images)
    (file,) = cache_root().glob(f"decoded/*/{name}")
    file.write_bytes(file.read_bytes()[:-9])
    np.testing.assert_array_equal(
        load_dataset(data_config(), samples.arrays()).train.images, expected
    )


def test_a_full_disk_leaves_nothing_behind(tmp_path):
    def fill(folder):
        (folder / "half").write_text("x")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match=r"No space left.*cache_dir"):
        cached_folder(tmp_path / "entry", fill)
    assert not list(tmp_path.rglob("half"))


def test_an_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cache_dir"):
        load_dataset(data_config(cache_dir=str(tmp_path / "file")), samples.arrays())


def test_rivals_build_an_entry_once(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        return len(builds)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(cached_folder, [tmp_path / "entry"] * 3, [build] * 3)) == [1, 1, 1]


def flip_a_bit(file, place=-9):
    """As a failing disk would: the size and the time stay."""
    stat, content = file.stat(), bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("always_checked", [0, 1 << 20])
@pytest.mark.parametrize("name", ["train-images.npy", "train-labels.npy", "manifest.json"])
def test_a_damaged_entry_of_the_right_size_is_made_again(monkeypatch, caplog, name, always_checked):
    monkeypatch.setattr(cache, "_ALWAYS_CHECKED_BYTES", always_checked)
    load_dataset(data_config(), samples.arrays())
    (file,) = cache_root().glob(f"decoded/*/{name}")
    whole = file.read_bytes()
    # Longer than a tick of the file system's clock.
    time.sleep(0.02)
    flip_a_bit(file, whole.index(b'"mean": [0.') + 12 if "json" in name else -9)
    load_dataset(data_config(), samples.arrays())
    assert file.read_bytes() == whole
    assert "made again" in caplog.text


def test_a_large_entry_is_read_again_only_when_it_is_due(tmp_path, monkeypatch):
    read, checksum, now = [], cache._checksum, time.time()
    monkeypatch.setattr(cache, "_ALWAYS_CHECKED_BYTES", 0)
    monkeypatch.setattr(cache, "_checksum", lambda file: read.append(file) or checksum(file))
    for days, reads in ((0, 1), (0, 1), (8, 2), (8, 2)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        cached_folder(tmp_path / "entry", lambda folder: (folder / "file").write_text("x"))
        assert len(read) == reads


def test_an_entry_without_checksums_is_made_again(tmp_path):
    (entry := tmp_path / "entry").mkdir()
    (entry / "file").write_text("abc")
    (entry / "manifest.json").write_text('{"sizes": {"file": 3}, "content": 7}')
    assert cached_folder(entry, lambda folder: 8) == 8


def save_whole(folder):
    np.save(folder / "logits.npy", np.ones(100))


@pytest.mark.parametrize("kept", [0, 50, 900])
def test_an_array_that_was_silently_cut_short_is_never_used(tmp_path, monkeypatch, kept):
    def save_the_start(folder):
        save_whole(folder)
        os.truncate(folder / "logits.npy", kept)

    with pytest.raises(UserError, match=r"logits.npy was cut short. Free some space"):
        cached_folder(entry := tmp_path / "entry", save_the_start)
    assert not entry.exists()

    with monkeypatch.context() as unchecked:
        unchecked.setattr(cache, "_check_arrays", lambda files: None)
        cached_folder(entry, save_the_start)
    cached_folder(entry, save_whole)
    assert np.load(entry / "logits.npy").sum() == 100
