"""Runs resume only if their data keeps its digest. Release 0.1.0 gave the values here."""

import hashlib
from pathlib import Path

import pytest

from multiverse_jax.data.learnt import hashes_of
from multiverse_jax.data.loading import load_dataset
from tests.data import samples

CASES = {
    "folder": {"path": "set/train", "image_size": 3, "crop": 0.8},
    "splits": {"path": "set", "train_limit": 9},
    "table": {"path": "labels.csv", "target_classes": ("2", "3")},
    "pairs": {"path": "set/train", "target_path": "people", "pairs": "pairs.txt"},
    "arrays": {"channels": 1},
}
# The start of the digest, of the lineage's fingerprint, and of a hash of the train hashes.
RELEASED = {
    "folder": ("67daea2055", "33c26dc19c", "80a7477803"),
    "splits": ("9277e57e65", "0ccc50bb94", "8b12b578ef"),
    "table": ("d5ae31ca5d", "877315b266", "33b1c1c934"),
    "pairs": ("c827dff096", "33c26dc19c", "f7546afec4"),
    "arrays": ("62f7e72e4f", "ef77028011", "580998440c"),
}
# The rules that a run of that release is stored without.
AS_STORED = dict.fromkeys(("skip_masks", "merge_spellings", "folder_splits", "grouping"), False)
AS_STORED |= {"fit": "crop", "square": True}


def identity(case, **fields):
    """Of data that is written into the working folder."""
    files = [f"set/{s}/{n % 4}/{n}.png" for s in ("train", "Test") for n in range(24)]
    photos = [f"people/{name}/{name}_000{n}.png" for name in "AB" for n in (1, 2)]
    samples.write_images(Path(), files + photos, (4, 6, 3))
    Path("labels.csv").write_text(
        "file;class\n" + "".join(f"{f};{f.split('/')[2]}\n" for f in files)
    )
    Path("pairs.txt").write_text("A 1 2\nB 1 2\nA 1 B 1\nA 2 B 2\n")
    arrays = samples.arrays() if case == "arrays" else None
    dataset = load_dataset(samples.data_config(**CASES[case], **fields), arrays)
    hashes = hashlib.sha256(hashes_of(dataset.train.images).tobytes()).hexdigest()
    return dataset.digest[:10], dataset.lineage.fingerprint[:10], hashes[:10]


@pytest.mark.parametrize("case", CASES)
def test_unchanged_data_keeps_its_identity(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    assert identity(case, **AS_STORED) == RELEASED[case]


@pytest.mark.parametrize("case", CASES)
def test_only_data_that_is_now_read_otherwise_has_another_fingerprint(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    # The table lists the folders train and Test, which were pooled.
    assert (identity(case)[1] == RELEASED[case][1]) == (case != "table")
