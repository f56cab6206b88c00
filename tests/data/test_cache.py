import errno
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from multiverse_jax.data import entries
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
        patch.delattr(entries, "split_for_training")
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
