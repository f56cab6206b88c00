"""Folders as public data sets lay them out."""

import logging
import os
import re
import sys

import pytest

from multiverse_jax.data.findings import describe
from multiverse_jax.data.image_files import expand
from multiverse_jax.data.loading import load_labelled
from multiverse_jax.errors import UserError
from tests.data.samples import data_config, load_path, sizes_of, write_images


def laid_out(root, folders):
    """Four images in each folder. A | parts the folders, and {} stands for both ant and bee."""
    names = dict.fromkeys(f.format(name) for f in folders.split("|") for name in ("ant", "bee"))
    write_images(root / "set", [f"{name}/{number}.png" for name in names for number in range(4)])
    return root / "set"


@pytest.mark.parametrize(
    ("folders", "sizes", "told"),
    [
        ("Training Data/{}|Validation Data/{}", (8, 8, 0), "Validation Data is the validation"),
        ("train/train/{}|test/test/{}", (8, 0, 8), "test/test is the test split"),
        ("a_train/a_train/{}|aTest2/{}|a_pred/a_pred", (8, 0, 8), "no class folder.*a_pred"),
        ("archive/data/trainset/{}|archive/data/testset/ant", (8, 0, 4), "testset is the test"),
        ("train/{}/images|test/images", (8, 0, 0), "no class folder.*test"),
        ("{}/train|{}/test|{}/outlines", (8, 0, 8), "no class folder.*outlines"),
        ("train/{}|test/ant/2019|test/ant/2020", (8, 0, 8), "test is the test split"),
        ("{}|.thumbnails", (8, 0, 0), r"hidden.*\.thumbnails"),
    ],
)
def test_splits_are_found_and_told_each_time(tmp_path, caplog, folders, sizes, told):
    caplog.set_level(logging.INFO)
    path = laid_out(tmp_path, folders)
    for _ in ("decoded", "from the cache"):
        caplog.clear()
        dataset = load_path(path, test_fraction=0.0, validation_fraction=0.1 * bool(sizes[1]))
        assert (dataset.class_names, sizes_of(dataset)) == (("ant", "bee"), sizes)
        assert re.search(told, caplog.text)


@pytest.mark.parametrize(
    "names",
    [
        ("constraint", "contest", "oval"),
        (".25 in", "1 in"),
        ("bullet train", "bus", "car", "test tube"),
        ("cat images", "dog images"),
    ],
)
def test_classes_with_misleading_names(tmp_path, names):
    assert load_path(laid_out(tmp_path, "|".join(names))).class_names == names


@pytest.mark.parametrize(
    ("folders", "message", "classes"),
    [
        ("train|val", "look like splits", ("train", "val")),
        ("images|masks", "named for its files", ("images", "masks")),
        ("x_images_1|x_images_2", "named for its files", ("x_images_1", "x_images_2")),
        ("{}|set/{}", "second copy", ("ant", "bee", "set")),
        ("plain/{}|split/train/{}|split/test/{}", "a whole data set", ("plain", "split")),
        ("{}|train/steam|train/diesel", "could be a split", ("ant", "bee", "train")),
    ],
)
def test_a_doubt_names_the_field_that_decides(tmp_path, folders, message, classes):
    with pytest.raises(UserError, match=f"{message}.*class_depth=1"):
        load_path(laid_out(tmp_path, folders))
    assert load_path(tmp_path / "set", class_depth=1).class_names == classes


def test_nested_classes(tmp_path, caplog):
    path = laid_out(tmp_path, "train/east/{}|train/west/{}|test/east/{}")
    assert load_path(path).class_names == ("east", "west")
    assert "class_depth=2 makes the innermost folders the classes, such as ant, bee" in caplog.text
    dataset = load_path(path, class_depth=2)
    assert (dataset.class_names, len(dataset.test)) == (("ant", "bee"), 8)
    assert "full_class_names" in caplog.text
    apart = load_path(path, class_depth=2, full_class_names=True)
    assert apart.class_names == ("east/ant", "east/bee", "west/ant", "west/bee")
    with pytest.raises(UserError, match="not that deep"):
        load_path(path, class_depth=3)

    # Other data follows the depth only as far as it fits.
    model = dataset.preprocessing, dataset.class_names, data_config(class_depth=2), dataset.lineage
    for other in ("test", "test/east"):
        assert load_labelled(path / other, *model)[1].labels.tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("target", ["..", "../..", "."])
def test_a_link_to_a_folder_above_is_named_and_not_followed(tmp_path, caplog, target):
    path = laid_out(tmp_path, "{}")
    write_images(tmp_path, ["elsewhere/0.png"])
    clean = load_path(path).digest
    (path / "ant" / "back").symlink_to(target)
    assert load_path(path).digest == clean
    assert re.search("links.*back", caplog.text)
    assert len(expand([path])) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (os.fsdecode(b"caf\xe9|caf\xe8"), r"'caf\\xe8', 'caf\\xe9' .* not UTF-8"),
        (os.fsdecode(b"train/a|train/\xe9|test/a|test/\xe8"), "not UTF-8"),
        ("ant|ant |bee", "only in the spaces"),
    ],
)
def test_two_names_never_become_one_class(tmp_path, folders, message):
    with pytest.raises(UserError, match=message):
        load_path(laid_out(tmp_path, folders))


def test_control_characters_are_printed_escaped(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    describe(load_path(laid_out(tmp_path, "ant|bee\x1b[2J")), balanced=False)
    assert "bee\\x1b[2J" in caplog.text
    assert "\x1b" not in "".join(caplog.messages)


def test_masks_beside_a_class_s_images_are_left_out(tmp_path, caplog):
    assert sum(sizes_of(load_path(laid_out(tmp_path, "{}/images|{}/masks")))) == 8
    assert re.fullmatch("Left out, as the masks.*ant.masks.*bee.masks.", caplog.messages[0])
    assert "pooled" not in caplog.text
    assert sum(sizes_of(load_path(tmp_path / "set", class_depth=1))) == 16


def test_a_folder_of_unlabelled_images_gets_a_warning(tmp_path, caplog):
    load_path(laid_out(tmp_path, "{}|Unlabeled"))
    assert "'Unlabeled' counts as a class" in caplog.text


def test_a_table_without_labels_does_not_hide_the_doubt(tmp_path):
    path = laid_out(tmp_path, "train|test1")
    (path / "sampleSubmission.csv").write_text("id,label\n0,0")
    with pytest.raises(UserError, match=r"look like splits.*class_depth=1.\n.*placeholders"):
        load_path(path)


@pytest.mark.parametrize(
    ("folders", "table"),
    [("0|a", "labels.csv"), ("part1|part2", "labels.csv"), ("north|south", "train.csv")],
)
def test_a_table_that_contradicts_the_folders(tmp_path, folders, table):
    path, names = laid_out(tmp_path, folders), tuple(folders.split("|"))

    def label(labels):
        files = [f"{name}/{number}.png" for name in names for number in range(4)]
        rows = map(",".join, zip(files, labels, strict=True))
        (path / table).write_text("\n".join(["file,kind", *rows]))

    label("xxxxyyyx")
    assert load_path(path).class_names == names
    for labels in ("wwxxyyzz", "xyxyxyxy"):
        label(labels)
        with pytest.raises(UserError, match=r"label_column='kind'.*class_depth=1"):
            load_path(path)
    assert load_path(path, label_column="kind").class_names == ("x", "y")
    assert load_path(path, class_depth=1).class_names == names
