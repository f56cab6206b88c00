"""What a table says about which images belong together, and about their splits."""

import logging

import pytest

from multiverse_jax.data.sources.locate import locate
from multiverse_jax.errors import UserError
from tests.data.samples import data_config, write_images

COUNT = 36


def read(path, training=True, **fields):
    return locate(path, data_config(**fields), training=training)


def table(folder, columns, name="labels.csv", rows=range(COUNT), path="pics/{}.png".format):
    """Each of `columns` is a function of the row's number. Three rows in turn show one thing."""
    columns = {"file": path, "label": lambda n: ("ant", "bee")[n // 3 % 2]} | columns
    columns = {heading: cell for heading, cell in columns.items() if cell}
    write_images(folder, [path(n) for n in rows])
    lines = [list(columns), *([str(cell(n)) for cell in columns.values()] for n in rows)]
    (folder / name).write_text("\n".join(map(",".join, lines)))
    return folder / name


def groups_of(source, split="train"):
    part = source.listing.parts[split]
    numbers = [int(name.rpartition("/")[2].removesuffix(".png")) for name in part.short_names]
    return dict(zip(numbers, part.group_names, strict=False))


def thing(n):
    return n // 3


THINGS = {n: str(thing(n)) for n in range(COUNT)}


@pytest.mark.parametrize(
    "heading",
    ["lesion_id", "patient", "PatientID", "patientid", "Subject No.", "StudyInstanceUID", "cow_id"],
)
def test_a_column_of_things_is_found_and_named(tmp_path, caplog, heading):
    caplog.set_level(logging.INFO)
    file = table(tmp_path, {"age": lambda n: 20 + n // 2, heading: thing})
    assert groups_of(read(file)) == THINGS
    assert f"the groups are in {heading!r}" in caplog.text
    assert not groups_of(read(file, grouping=False))


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *((name, thing) for name in ("age", "patient_age", "date", "hospital_id", "class_id")),
        ("patient", lambda n: "yn"[n % 2]),
        ("plant", lambda n: "abcdefghijkl"[n // 3]),
        ("patient_id", lambda n: n),
    ],
)
def test_other_columns_change_nothing(tmp_path, heading, cell):
    source = read(table(tmp_path, {heading: cell}))
    assert not groups_of(source)
    assert source.fingerprint == read(table(tmp_path, {}), grouping=False).fingerprint


def test_another_spelling_of_the_label_is_no_group(tmp_path):
    assert not groups_of(read(table(tmp_path, {"label": thing, "person": thing})))


def test_the_column_that_ties_most_wins_and_unknown_things_are_not_one(tmp_path):
    patients = ["", "NA", "unknown", *(f"00{n // 6}" if n % 2 else n // 6 for n in range(3, COUNT))]
    source = read(table(tmp_path, {"lesion_id": thing, "patient_id": patients.__getitem__}))
    assert groups_of(source) == {n: str(n // 6) if n > 2 else "" for n in range(COUNT)}


def test_a_given_column_is_taken_and_has_its_own_cache_entries(tmp_path):
    file = table(tmp_path, {"label": None, "dx": lambda n: n % 2, "ward": thing})
    source = read(file, group_column="Ward", grouping=False)
    assert (groups_of(source), source.listing.class_names) == (THINGS, ("0", "1"))
    assert source.fingerprint != read(file, label_column="dx").fingerprint


@pytest.mark.parametrize(
    ("column", "message"),
    [("ward", "no group column 'ward'.*'file', 'label'"), ("label", "gives the paths, labels")],
)
def test_a_given_column_must_fit_the_training_data_alone(tmp_path, column, message):
    file = table(tmp_path, {})
    for path in (file, tmp_path):
        with pytest.raises(UserError, match=message):
            read(path, group_column=column)
    assert not groups_of(read(file, training=False, group_column=column))


def test_things_are_followed_across_tables(tmp_path):
    table(tmp_path, {"patient": thing}, "train.csv", range(0, COUNT, 3))
    table(tmp_path, {"Patient": thing}, "test.csv", (1, 4))
    assert groups_of(read(tmp_path), "test") == {1: "0", 4: "1"}


def test_a_table_gives_groups_to_class_folders(tmp_path):
    columns = {"label": None, "melon": thing, "melon_id": thing}
    table(tmp_path, columns, "notes.csv", path=lambda n: f"{('ant', 'bee')[n % 2]}/{n}.png")
    for fields in ({}, {"group_column": "melon"}):
        source = read(tmp_path, **fields)
        assert (groups_of(source), source.listing.class_names) == (THINGS, ("ant", "bee"))
    with pytest.raises(UserError, match="'pear', but no table"):
        read(tmp_path, group_column="pear")


@pytest.mark.parametrize(
    "layout",
    [
        "{split}/{n}.png",
        "all/{split}_images/{n}.png",
        "{split}/{kind}/{n}.png",
        "{kind}/{split}/{n}.png",
    ],
)
def test_a_table_over_split_folders_keeps_them(tmp_path, layout):
    def kind(n):
        return ("car", "train")[n % 2]

    def path(n):
        return layout.format(n=n, kind=kind(n), split="train" if n < 30 else "Test")

    file = table(tmp_path, {"label": kind}, path=path)
    tested = read(file).listing.parts["test"].images
    assert sorted(tested) == sorted(str(tmp_path / path(n)) for n in range(30, COUNT))
    for fields in ({"folder_splits": False}, {"split_column": "none"}):
        assert list(read(file, **fields).listing.parts) == ["train"]


def test_classes_that_are_named_like_splits_are_not_splits(tmp_path):
    names = "train", "crash test", "car"
    file = table(tmp_path, {"label": lambda n: n % 3}, path=lambda n: f"{names[n % 3]}/{n}.png")
    assert list(read(file).listing.parts) == ["train"]


def test_tables_named_for_splits_win_over_the_folders(tmp_path):
    def path(n):
        return f"{('train', 'test')[n % 2]}/{n}.png"

    table(tmp_path, {}, "train.csv", range(30), path)
    table(tmp_path, {}, "val.csv", range(30, COUNT), path)
    parts = read(tmp_path, label_column="label").listing.parts
    assert {split: len(part.rows) for split, part in parts.items()} == {
        "train": 30,
        "validation": 6,
    }
