"""Labels in the names of files, labels that are spelt in several ways, and names as numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiverse_jax.data.sources.locate import locate
from multiverse_jax.data.sources.named_files import label_key
from multiverse_jax.errors import UserError
from tests.data.samples import data_config, pixels, write_images


def read(path, training=True, **fields):
    return locate(path, data_config(**fields), training=training)


def counts_of(source):
    names = source.listing.class_names
    return {
        split: dict(zip(names, np.bincount(part.labels).tolist(), strict=False))
        for split, part in source.listing.parts.items()
    }


def named(root, layouts):
    """Three images for each of the layouts, which a | parts."""
    names = [f"{layout.format(n)}.png" for layout in layouts.split("|") for n in (1, 2, 3)]
    write_images(root / "set", names)
    return root / "set"


@pytest.mark.parametrize(
    ("layouts", "expected"),
    [
        ("train/cat.{}|train/dog.{}", {"train": {"cat": 3, "dog": 3}}),
        ("great_dane_{}|pug_{}|Pug_1{} (1)", {"train": {"Pug": 6, "great_dane": 3}}),
        ("all/猫 ({})|all/owl{}", {"train": {"owl": 3, "猫": 3}}),
        ("images/A-{}|images/a-1{}", {"train": {"A": 3, "a": 3}}),
        ("train/cat.{}|train/dog.{}|test1/{}", {"train": {"cat": 3, "dog": 3}}),
        ("train/a_{}|train/b_{}|val/a_{}", {"train": {"a": 3, "b": 3}, "validation": {"a": 3}}),
        ("ant/x_{}|ant/y_{}|bee/x_{}", {"train": {"ant": 6, "bee": 3}}),
    ],
)
def test_labels_in_names(tmp_path, layouts, expected):
    assert counts_of(read(named(tmp_path, layouts))) == expected


@pytest.mark.parametrize(
    "layouts",
    [
        "IMG_000{}|DSC_000{}",
        "SAM_000{}|KIMG000{}",
        "img{}|IMG_E000{}|Screenshot ({})",
        "PXL_20240101_12000{}|IMG-20240101-WA000{}",
        "clip01_frame_{}|clip02_frame_{}",
        "exp1_num_{}|exp2_num_{}",
        "train_{}|test_{}",
        "cat_{}|dog_{}|IMG_000{}",
        "jet_737_{}|jet_747_{}|prop_{}",
        "{}_left|{}_right",
        "a{}f_1|b{}e_2",
    ],
)
def test_other_names_give_no_classes(tmp_path, layouts):
    with pytest.raises(UserError, match=r"no class folders.*like cat_1.jpg"):
        read(named(tmp_path, layouts))


def test_a_stray_name_is_left_out_and_the_folder_s_name_does_not_matter(tmp_path, caplog):
    folder = named(tmp_path, "cat_{}|cat_1{}|dog_{}")
    clean = read(folder).fingerprint
    write_images(folder, ["cover.png"])
    assert read(folder.rename(tmp_path / "other")).fingerprint == clean
    assert "names give no class" in caplog.text
    assert "cover.png" in caplog.text


@pytest.mark.parametrize("folders", [["ann"], ["train/ann", "test/ann"]])
def test_one_class_folder_of_other_data_stays_a_class(tmp_path, folders):
    layouts = "|".join(f"{f}/{name}_{{}}" for f in folders for name in ("beach", "party"))
    assert read(named(tmp_path, layouts), training=False).listing.class_names == ("ann",)


def test_names_do_not_settle_a_doubt_about_class_folders(tmp_path):
    with pytest.raises(UserError, match="second copy"):
        read(named(tmp_path, "ant/ant_{}|bee/bee_{}|set/ant/ant_{}|set/bee/bee_{}"))


def table(folder, rows, header="id,label", name="{:03}.png".format):
    write_images(folder / "images", [name(n) for n in range(120)])
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (folder / "labels.csv").write_text("\n".join(lines), "utf-8")
    return folder / "labels.csv"


def test_spellings_of_a_label_are_one_class(tmp_path, caplog):
    clean = ["cherry", "sea kale"] * 4
    expected = read(table(tmp_path, enumerate(clean))).fingerprint
    slips = [*clean[:4], "CHERRY", "sea\xa0kale", "\ufeffcher\xadry", "sea kale\u200b"]
    file = table(tmp_path, [*enumerate(slips), (0, "Cherry")])
    assert read(file).fingerprint == expected
    assert "'CHERRY' as 'cherry'" in caplog.text
    assert len(read(file, merge_spellings=False).listing.class_names) == 7
    with pytest.raises(UserError, match=r"Line 3 .*only invisible"):
        read(table(tmp_path, enumerate(["a", "\u200b", "b"])))


def test_spellings_of_a_folder_are_one_class(tmp_path):
    folder = named(tmp_path, "train/Cat/{}|train/Cat/1{}|train/dog/{}|test/cat/{}")
    assert counts_of(read(folder)) == {"train": {"Cat": 6, "dog": 3}, "test": {"Cat": 3}}


def test_spellings_in_arrays_are_one_class(tmp_path):
    arrays = {"x_train": pixels(4), "y_train": ["cat", "Cat", "dog", "cat\u200b"]}
    np.savez(tmp_path / "a.npz", **arrays)
    for data in (arrays, tmp_path / "a.npz"):
        merged, apart = read(data), read(data, merge_spellings=False)
        assert counts_of(merged) == {"train": {"Cat": 3, "dog": 1}}
        assert len(apart.listing.class_names) == 4
        assert merged.fingerprint != apart.fingerprint


@given(st.text("aBé猫 1", min_size=2), st.sampled_from("\u200b\u200e\ufeff\xad\ufe0f"), st.data())
def test_no_invisible_character_or_case_changes_a_key(text, invisible, data):
    label = f"x{text}y"
    place = data.draw(st.integers(0, len(label)))
    assert label_key(label[:place].upper() + invisible + label[place:]) == label_key(label)
    assert label_key(f"{label}z") != label_key(label)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", "{n},{label}"),
        ("which,what", "{n}.0,{label}"),
        ("", "images/{n}.png,{label}"),
        ("id,width,label", "{n},100,{label}"),
        (",id,label", "{row},{n},{label}"),
    ],
)
def test_ids_that_lost_their_zeros(tmp_path, header, row):
    numbers = [*range(5, 120), *range(5)]
    expected = read(table(tmp_path, [(f"{n:03}", n % 3) for n in numbers])).fingerprint
    rows = [[row.format(n=n, label=n % 3, row=place)] for place, n in enumerate(numbers)]
    assert read(table(tmp_path, rows, header)).fingerprint == expected


def test_a_table_that_has_its_zeros_is_taken_at_its_word(tmp_path):
    source = read(table(tmp_path, [("001", "a"), ("002", "b"), ("003", "a"), ("2", "a")]))
    assert str(tmp_path / "2") in source.listing.parts["train"].images


def test_two_paddings_of_one_number_are_refused(tmp_path):
    write_images(tmp_path, ["images/0012.png"])
    with pytest.raises(UserError, match=r"'12' could be .*0012.png or .*012.png.*whole name"):
        read(table(tmp_path, [(n, n % 2) for n in range(20)]))
