import logging
import shutil

import numpy as np
import pytest
from PIL import Image

from multiverse_jax.data.findings import describe
from multiverse_jax.data.loading import load_dataset, load_labelled
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config

CLASSES = ["café", "dog, big"]


@pytest.fixture
def photos(tmp_path):
    samples.write_folder(tmp_path / "photos", CLASSES, each=10)
    return tmp_path / "photos"


def load(path, **fields):
    return load_dataset(data_config(path, **fields))


def split_of_each_image(dataset):
    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    return {image.tobytes(): name for name, split in splits.items() for image in split.images}


def test_adding_images_and_classes_moves_no_image_to_another_split(tmp_path):
    folder = tmp_path / "photos"
    samples.write_folder(folder, ["bee", "cat"], each=50)
    before = load(folder)
    assert set(np.bincount(before.test.labels)) <= {9, 10, 11}
    assert set(np.bincount(before.validation.labels)) <= {3, 4, 5}
    samples.write_folder(folder, ["ant"], each=9, seed=1)
    samples.write_folder(folder / "bee", ["2019", "zoo"], each=9, seed=2)
    after = split_of_each_image(load(folder))
    assert len(after) == 127
    assert split_of_each_image(before).items() <= after.items()


def test_clutter_and_extensions_change_nothing(photos, caplog):
    clean = load(photos).digest
    samples.write_folder(photos / "café", [".cache", "@eaDir"], seed=1)
    for name in ("Thumbs.db", ".DS_Store", "._café_0001.png", "notes.txt"):
        (photos / "café" / name).write_text("junk")
    (photos / "empty").mkdir()
    (photos / "café" / "loop").symlink_to(photos / "café")
    for number, suffix in enumerate(["", ".JPG", ".dat"], start=1):
        file = photos / "café" / f"café_{number:04}.png"
        file.rename(file.with_suffix(suffix))
    assert load(photos).digest == clean
    assert "notes.txt" in caplog.text
    assert "Thumbs.db" not in caplog.text


def test_a_class_called_train_may_have_folders_inside(photos):
    samples.write_folder(photos, ["train"], seed=1)
    samples.write_folder(photos / "train", ["steam", "diesel"], seed=2)
    assert load(photos).class_names == (*CLASSES, "train")


def test_damaged_images_are_listed_together_or_skipped(photos, caplog):
    clean = load(photos).digest
    whole = (photos / "café" / "café_0001.png").read_bytes()
    damaged = {"cut.png": whole[:-40], "empty.jpg": b"", "page.jpg": b"<html>"}
    for name, content in damaged.items():
        (photos / "café" / name).write_bytes(content)
    (photos / "café" / "gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"(?s)4 image.*cut.*empty.*gone.*page.*skip_damaged"):
        load(photos)
    for _ in ("decoded", "from the cache"):
        caplog.clear()
        assert load(photos, skip_damaged=True).digest == clean
        assert "page.jpg" in caplog.text


def test_the_survey_warns_of_duplicates_tiny_classes_and_imbalance(tmp_path, caplog):
    samples.write_folder(tmp_path / "set" / "train", ["cat"], each=14)
    samples.write_folder(tmp_path / "set" / "train", ["emu"], each=2, seed=1)
    samples.write_folder(tmp_path / "set" / "test", ["cat"], each=2, seed=2)
    original = tmp_path / "set" / "train" / "cat" / "cat_0003.png"
    shutil.copy(original, leaked := tmp_path / "set" / "test" / "cat" / "leaked.png")
    with caplog.at_level(logging.INFO):
        describe(load(tmp_path / "set", validation_fraction=0.0), balanced=False)
    for finding in ("cat 13, emu 2", "8×8 pixels", "(under 5) of emu", "train.balanced"):
        assert finding in caplog.text
    assert "held-out images, such as cat/cat_0003.png (like cat/leaked.png in test)" in caplog.text
    assert "two classes" not in caplog.text
    shutil.copy(original, tmp_path / "set" / "train" / "emu")
    leaked.unlink()
    assert "two classes" in load(tmp_path / "set").warnings[-1]


def test_one_class_spelt_two_ways(tmp_path):
    samples.write_folder(tmp_path / "set" / "train", ["Cat", "café"])
    samples.write_folder(tmp_path / "set" / "test", ["cafe\u0301"], seed=1)
    assert load(tmp_path / "set").class_names == ("Cat", "café")
    samples.write_folder(tmp_path / "set" / "test", ["cat"], seed=2)
    with pytest.raises(UserError, match="'Cat' and 'cat'"):
        load(tmp_path / "set", merge_spellings=False)


def test_target_classes_go_by_name_and_numbered_folders_by_their_number(tmp_path):
    samples.write_folder(tmp_path / "named", ["ant", "bee", "sea lion", "yak"])
    assert load(tmp_path / "named", target_classes=(0, "sea lion")).class_names == ("bee", "yak")
    with pytest.raises(UserError, match="'emu', but the classes"):
        load(tmp_path / "named", target_classes=("ant", "emu"))
    with pytest.raises(UserError, match="Did you mean 'yak'"):
        load(tmp_path / "named", target_classes=("ant", "yakk"))
    samples.write_folder(tmp_path / "numbered", ["1", "2", "3", "10"])
    assert load(tmp_path / "numbered", target_classes=(1, 10)).class_names == ("2", "3")


@pytest.mark.parametrize(
    ("names", "targets", "kept"),
    [
        (["2", "3", "4", "ace", "king"], (3, 4), ("2", "ace", "king")),
        (["0-2", "3-5", "6-9", "old"], tuple(range(6)), ("6-9", "old")),
    ],
)
def test_a_number_means_the_class_of_that_name(tmp_path, names, targets, kept):
    samples.write_folder(tmp_path / "set", names)
    assert load(tmp_path / "set", target_classes=targets).class_names == kept


def test_training_and_testing_are_splits(tmp_path):
    for seed, split in enumerate(("Training", "Testing")):
        samples.write_folder(tmp_path / "set" / split, ["cat", "dog"], each=5, seed=seed)
    dataset = load(tmp_path / "set")
    assert (dataset.class_names, len(dataset.test)) == (("cat", "dog"), 10)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("seg_train seg_val", "look like splits"),
        ("train/cat train/dog test/unknown", "none of the training classes"),
        ("bus car train/steam train/diesel", "could be a split, or a class"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, folders, message):
    for seed, folder in enumerate(folders.split()):
        path = tmp_path / "set" / folder
        samples.write_folder(path.parent, [path.name], seed=seed)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "set")


def test_a_run_folder_among_the_photos_is_no_class(photos, tiny_run):
    clean = load(photos).digest
    shutil.copytree(tiny_run.folder.path, photos / "runs" / "first")
    assert list(photos.glob("runs/first/figures/*.png"))
    assert load(photos).digest == clean


def test_skipping_must_leave_two_classes(photos):
    for file in photos.glob("café/*"):
        file.write_text("junk")
    with pytest.raises(UserError, match="under two classes"):
        load(photos, skip_damaged=True)


def test_renaming_the_folder_of_a_table_changes_no_split(tmp_path):
    samples.write_folder(tmp_path, ["flat"], each=40)
    rows = (f"{file.name},{n % 2}\n" for n, file in enumerate(sorted(tmp_path.glob("flat/*"))))
    (tmp_path / "flat" / "labels.csv").write_text("".join(rows))
    before = load(tmp_path / "flat" / "labels.csv")
    after = load((tmp_path / "flat").rename(tmp_path / "moved") / "labels.csv")
    assert after.lineage == before.lineage


def test_evaluation_leaves_out_training_images_after_the_folder_has_grown(photos):
    dataset = load(photos)
    samples.write_folder(photos / "café", ["new"], each=1, seed=5)
    model = dataset.preprocessing, dataset.class_names, data_config(), dataset.lineage
    _, split, left_out = load_labelled(photos, *model, dataset.learnt)
    assert (len(split), left_out) == (21 - len(dataset.train), len(dataset.train))


def test_large_photos_are_scaled_down(photos):
    for file in photos.glob("*/*"):
        Image.open(file).resize((40, 30)).save(file)
    assert load(photos).preprocessing.image_shape == (30, 40, 3)
    assert load(photos, largest_size=16).preprocessing.image_shape == (14, 18, 3)


def table(photos, header, row):
    files = sorted(photos.glob("*/*"), reverse=True)
    names = [(file.relative_to(photos).as_posix(), file.parent.name) for file in files]
    rows = (row.format(path=p, windows=p.replace("/", "\\"), label=label) for p, label in names)
    (photos / "labels.csv").write_bytes((header + "".join(rows)).encode())
    return photos / "labels.csv"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label\n", '"{path}","{label}"\n'),
        ("\ufeffLabel;Notes;File Name\r\n", "{label};a, b;.\\{windows}\r\n;;\r\n"),
        ("My photos, by class\n\n\tIMAGE\tCLASS\t\n", "7\t{path} \t {label}\t\n"),
        ("sep=;\rimage;path;label\r", "x;{path};{label}\r"),
        ("", '"{label}", "{path}"\n'),
    ],
)
def test_a_table_gives_what_the_folder_gives(photos, header, row):
    assert load(table(photos, header, row)).digest == load(photos).digest


@pytest.mark.parametrize("heading", ["Split", "used for"])
def test_a_table_may_give_the_splits(photos, heading):
    file = table(photos, f"path;label;{heading}\n", "{path};{label};Train\n")
    file.write_text(file.read_text().replace("Train", "val", 2).replace("Train", "TEST", 3))
    dataset = load(file)
    assert [len(dataset.train), len(dataset.validation), len(dataset.test)] == [15, 2, 3]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("path,label\n", "{path},{label}\n", "Line 2 .* more cells"),
        ("path;label\n", "{path};\n", "Line 2 .* no label"),
        ("path;label\n", '{path};"{label}\n', "Check its quotes"),
        ("path;class;category\n", "{path};a;b\n", "either 'class' or 'category'"),
        ("path;label;split\n", "{path};{label};dev\n", "split 'dev'"),
        ("path;label\n", "", "lists no images"),
        ("path;label\n", "x{path};{label}\n", "no row has both a file.*image_folder"),
    ],
)
def test_an_unclear_table_is_refused(photos, header, row, message):
    with pytest.raises(UserError, match=message):
        load(table(photos, header, row))
