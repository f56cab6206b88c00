"""Tables as Kaggle, Roboflow, fastai and Hugging Face write them."""

import json
import logging

import numpy as np
import pytest
from PIL import Image

from multiverse_jax.data import text_files
from multiverse_jax.data.loading import load_labelled
from multiverse_jax.data.sources.tables import files
from multiverse_jax.errors import UserError
from tests.data.samples import data_config, load_path, sizes_of, write_images

NAMES = ("ant", "target", "train")
COUNT = 12


def written(file, header, row, count=COUNT):
    """In `row`, n is the row's number, name its class, and last whether it is one of the last 3."""
    lines = [header] if header else []
    for n in range(count):
        hot = ",".join(str(int(n % 3 == place)) for place in range(3))
        last, split = n >= count - 3, "test" if n >= count - 3 else "train"
        fields = {"name": NAMES[n % 3], "hot": hot, "last": last, "split": split, "odd": n % 2}
        lines.append(row.format(n=n, first=not last, **fields))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines), encoding="utf-8")
    return file


@pytest.fixture
def folder(tmp_path):
    write_images(tmp_path / "set", [f"pics/e\u0301{n}.png" for n in range(COUNT)])
    return tmp_path / "set"


def load(folder, header, row, **fields):
    return load_path(written(folder / "labels.csv", header, row), **fields)


@pytest.mark.parametrize(
    ("header", "row", "fields"),
    [
        ("id,breed", "e\u0301{n},{name}", {}),
        ("id,breed", "é{n},{name}", {}),
        ("where,what", "pics/é{n}.png,{name}", {}),
        (",what,image,where", "{n},{name},photo {n},é{n}.png", {}),
        ("My set;;\nwhere;what;by", "pics\\é{n};{name};me", {}),
        ("", "é{n} {name}", {}),
        ("filename, ant, target, train", "é{n}.png,{hot}", {}),
        ("id,kind,side", "é{n},{name},{odd}", {"label_column": "Kind"}),
        ("", "é{n},{odd},{name}", {"label_column": "3"}),
        ("a,b,label", "é0,é{n},{name}", {"path_column": "b"}),
        ("id,label,set", "é{n},{name},{split}", {"split_column": "none"}),
    ],
)
def test_columns_are_known_by_their_cells(folder, header, row, fields):
    plain = load(folder, "path,label", "pics/e\u0301{n}.png,{name}")
    dataset = load(folder, header, row, **fields)
    assert (dataset.digest, dataset.class_names) == (plain.digest, NAMES)
    assert load_path(folder, **fields).lineage == dataset.lineage


@pytest.mark.parametrize(
    ("heading", "cell", "split"),
    [
        ("is_valid", "{last}", "validation"),
        ("test", "{last:d}", "test"),
        ("is_training_image", "{first:d}.0", "test"),
        ("is_train,is_val", "{first},{last}", "validation"),
        ("use", "{split}", "test"),
    ],
)
@pytest.mark.parametrize("label", [("kind", "{name}"), ("ant,target,yak", "{hot}")])
def test_split_columns(folder, heading, cell, split, label):
    dataset = load(folder, f"id,{label[0]},{heading}", f"é{{n}},{label[1]},{cell}")
    expected = [np.asarray(Image.open(folder / f"pics/e\u0301{n}.png")) for n in (9, 10, 11)]
    np.testing.assert_array_equal(getattr(dataset, split).images, expected)


@pytest.mark.parametrize(
    ("header", "row", "change", "message"),
    [
        ("id,label,use", "é{n},x{odd},{split}", ("é4,x0,train", "é4,x0,tarin"), "Line 6 .*'tarin'"),
        ("id,label,is_test", "é{n},{name},{last}", ("True", "maybe"), "Line 11 .*'maybe'"),
        ("id,label,subset", "é{n},{name},{last}", ("", ""), "Line 2 .*'False' in 'subset'"),
        ("id,ant,target,yak", "é{n},{hot}", ("é1,0", "é1,1"), "Line 3 .*several labels"),
        ("id,ant,target,yak", "é{n},{hot}", ("é3,1", "é3,"), "Line 5 .*no label"),
        ("id,ant,target,yak", "é{n},{hot}", ("é1,0", "é1,n/a"), "Line 3 .*'n/a' in 'ant'"),
        ("id,label", "é{n},{name}", ("é3,ant", "é3,NaN"), r"Line 5 .*no label \(NaN\)"),
        ("id,kind", "é{n},{name}", ("é0,", "gone,"), "gone: No such file"),
        ("id,kind,side", "é{n},{name},{odd}", ("", ""), "'kind' or 'side'.*label_column"),
        ("a,b,label", "é{n},é{n},{name}", ("", ""), "'a' or 'b'.*path_column"),
        ("id,caption", "é{n},Photo {n}", ("", ""), "groups the images.*label_column"),
    ],
)
def test_what_is_stray_or_unclear_is_refused(folder, header, row, change, message):
    file = written(folder / "labels.csv", header, row)
    file.write_text(file.read_text("utf-8").replace(*change, 1), "utf-8")
    with pytest.raises(UserError, match=message):
        load_path(file)


def test_the_reading_is_told_each_time(folder, caplog):
    caplog.set_level(logging.INFO)
    write_images(folder, ["pics/extra.png"])
    for _ in ("decoded", "from the cache"):
        caplog.clear()
        load(folder, "id,label,by", "é{n},{name},me")
        for told in ("paths are in 'id'", "labels are in 'label'", "out: 'by'", "extra.png"):
            assert told in caplog.text


def test_two_folders_with_the_same_names(folder):
    expected = load(folder, "id,label", "é{n},{name}").digest
    write_images(folder, [f"masks/é{n}.png" for n in range(COUNT)], (2, 2, 3))
    with pytest.raises(UserError, match=r"masks.*pics.*image_folder"):
        load_path(folder / "labels.csv")
    assert load_path(folder / "labels.csv", image_folder="pics").digest == expected
    apart = written(folder / "notes" / "labels.csv", "id,label", "é{n},{name}")
    assert load_path(apart, image_folder="../pics").digest == expected


@pytest.mark.parametrize("name", ["_classes.csv", "metadata.jsonl"])
def test_each_split_folder_holds_a_table(tmp_path, name):
    record = "{" + json.dumps({"file_name": "{n}.png", "label": "{name}"}) + "}"
    form = ("", record) if "json" in name else ("filename,ant,target,train", "{n}.png,{hot}")
    for split, count in {"train": 12, "valid": 6, "test": 3}.items():
        write_images(tmp_path / "set" / split, [f"{n}.png" for n in range(count)])
        written(tmp_path / "set" / split / name, *form, count)
    dataset = load_path(tmp_path / "set", grouping=False)
    assert (dataset.class_names, sizes_of(dataset)) == (NAMES, (12, 6, 3))


def test_a_competition_s_unlabelled_tables_are_left_out(tmp_path, caplog):
    folder = tmp_path / "set"
    write_images(folder, [f"{s}_images/{n}.png" for s in ("train", "test") for n in range(COUNT)])
    written(folder / "train.csv", "id,site,class", "{n},{odd},{name}")
    written(folder / "test.csv", "id,site", "{n},{odd}")
    written(folder / "sample_submission.csv", "id,class", "{n},ant")
    assert sum(sizes_of(load_path(folder))) == COUNT
    for told in ("test.csv", "sample_submission.csv", "test_images"):
        assert told in caplog.text


def test_other_data_follows_the_fields_as_far_as_they_fit(folder, tmp_path):
    fields = {"label_column": "kind", "image_folder": "pics", "image_size": 4, "channels": 3}
    fields |= {"fit": "stretch", "pixel_range": (0, 65535)}
    dataset = load(folder, "id,kind,side", "é{n},{name},{odd}", **fields)
    model = dataset.preprocessing, dataset.class_names, data_config(**fields), dataset.lineage
    assert load_labelled(folder, *model)[0] == "test"
    write_images(tmp_path / "new", ["ant/0.png", "ant/1.png"])
    for header, row in (("id,side,kind", "{n},left,ant"), ("id,label", "{n},ant")):
        table = written(tmp_path / "new" / "new.csv", header, row, 2)
        assert load_labelled(table, *model)[1].labels.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label_column": "breed"}, "no label column 'breed'. Its columns are 'id', 'label'"),
        ({"image_folder": "photos"}, "no folder .*photos"),
        ({"class_depth": 2}, "for class folders"),
    ],
)
def test_a_field_that_does_not_fit_is_refused(folder, fields, message):
    with pytest.raises(UserError, match=message):
        load(folder, "id,label", "é{n},{name}", **fields)


def test_splits_that_are_pooled_get_a_warning(tmp_path, caplog):
    write_images(tmp_path, [f"{'train' if n < 9 else 'test'}/{n}.png" for n in range(COUNT)])
    load(tmp_path, "path,label", "{split}/{n}.png,{name}", folder_splits=False)
    assert "test, train are pooled" in caplog.text


def test_a_lone_column_has_the_labels_even_if_they_are_named_like_splits(folder):
    assert load(folder, "", "é{n},{split}").class_names == ("test", "train")


def test_the_size_limit(folder, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_TEXT_BYTES", 50)
    with pytest.raises(UserError, match="a table may have up to"):
        load(folder, "id,label", "é{n},{name}")


def labelled(folder, labels):
    rows = [f"é{n},{labels[n % len(labels)]}" for n in range(COUNT)]
    (folder / "labels.csv").write_text("\n".join(["id,label", *rows]), "utf-8")
    return folder / "labels.csv"


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (("1", "1.0", "2"), "both '1' and '1.0'"),
        (("owl", "owl.", "ant"), "both 'owl' and 'owl.'"),
        (("-1", "0", "1", "2"), "'-1' counts as a class"),
        (("[0]", "[1]"), "'[0]' counts as a class"),
        (("-1", "1"), ""),
        (("1_2", "12", "1e2", "100"), ""),
    ],
)
def test_labels_that_may_not_be_classes_of_their_own(folder, caplog, labels, warning):
    assert set(load_path(labelled(folder, labels)).class_names) == set(labels)
    assert warning in caplog.text if warning else not caplog.text


def test_a_table_of_boxes_is_refused(folder):
    file = labelled(folder, NAMES)
    file.write_text(file.read_text("utf-8") + "\né0,yak\né1,yak", "utf-8")
    with pytest.raises(UserError, match=r"2 images several labels.* has ant, yak"):
        load_path(file)


def test_a_broken_line_of_json_is_named(folder):
    (folder / "metadata.jsonl").write_text('{"file_name": "0.png"}\n\n{"file_name": ')
    with pytest.raises(UserError, match="Line 3 of"):
        load_path(folder / "metadata.jsonl")


def test_ends_of_paths_are_matched_in_one_pass_over_the_files(tmp_path, monkeypatch):
    count, compared = 60, []
    write_images(tmp_path, [f"pics/{n}/image.png" for n in range(count)])
    monkeypatch.setattr(files, "composed", lambda text: compared.append(text) or text)
    found, _ = files.FileFinder(tmp_path).files(
        [f"{n}/image" for n in range(count)], [None] * count
    )
    assert found == [str(tmp_path / f"pics/{n}/image.png") for n in range(count)]
    assert len(compared) <= 3 * count
