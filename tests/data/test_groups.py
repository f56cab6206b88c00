import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from multiverse_jax.data import grouping
from multiverse_jax.data.group_splits import hold_out_groups
from multiverse_jax.data.loading import load_dataset, load_labelled, training_source
from multiverse_jax.data.sources.source import Part
from multiverse_jax.data.splitting import hold_out, split_for_training
from multiverse_jax.errors import UserError
from tests.data.samples import data_config
from tests.data.scenes import compressed, noisy, pan, save, scene, with_part


def splits_of(path="", arrays=None, **fields):
    config = data_config(path, **fields)
    return split_for_training(training_source(config, arrays), config)


def split_by_name(splits):
    return {p.short_names[row]: name for name, p in splits.parts.items() for row in p.rows}


def shots(things, each=3):
    """Their names say nothing of which belong together."""
    return {
        f"{'ab'[thing % 2]}/{shot * 1000 + thing}.png": noisy(scene(thing, 32), shot, gain=gain)
        for thing in things
        for shot, gain in enumerate(np.linspace(0.7, 1.1, each))
    }


def grouped_names(*files):
    """Of blank pictures that all differ. A file is split/class/name or class/name."""
    parts, classes = [], sorted({file.split("/")[-2] for file in files})
    images = {file: np.full((2, 2, 1), n, np.uint8) for n, file in enumerate(files)}
    for tested in sorted({file.startswith("test/") for file in files}):
        own = [file for file in files if file.startswith("test/") == tested]
        labels = np.array([classes.index(file.split("/")[-2]) for file in own])
        short = ["/".join(file.split("/")[-2:]) for file in own]
        parts.append(Part.whole([images[file] for file in own], labels, short))
    return grouping.sharing(grouping.find_groups(parts, classes)[0].tolist())


def test_shots_of_one_thing_share_a_split_and_stay_there_as_photos_are_added(tmp_path):
    before = split_by_name(splits := splits_of(save(tmp_path / "set", shots(range(60)))))
    assert splits.found == ("Found 180 images of about 60 things",)
    assert len({(int(name[2:-4]) % 1000, split) for name, split in before.items()}) == 60
    assert all(set(part.labels) == {0, 1} for part in splits.parts.values())
    after = split_by_name(splits_of(save(tmp_path / "set", shots(range(70), each=4))))
    assert before.items() <= after.items()


def test_arrays_are_grouped_and_the_dataset_has_the_groups():
    things = np.arange(100) // 5
    images = np.array([noisy(scene(thing, 32), row) for row, thing in enumerate(things)])
    arrays = {"x_train": images, "y_train": things % 2}
    dataset = load_dataset(data_config(), arrays)
    assert dataset.notes == ("Found 100 images of about 20 things",)
    splits = {name: getattr(dataset, name) for name in ("train", "validation", "test")}
    numbers = np.concatenate([split.groups for split in splits.values()])
    truth = np.concatenate([things[dataset.places[name].rows] for name in splits])
    assert len(set(numbers)) == len(set(zip(numbers, truth, strict=True))) == 20
    assert load_dataset(data_config(grouping=False), arrays).test.groups is None

    other = {"x_test": images[:10], "y_test": things[:10]}
    trained = dataset.preprocessing, dataset.class_names, data_config(), dataset.lineage
    assert load_labelled(other, *trained)[1].groups.tolist() == [0] * 5 + [1] * 5


def test_unrelated_photos_and_a_fixed_camera_keep_the_splits_that_they_have_ungrouped(tmp_path):
    photos = {f"{'ab'[n % 2]}/IMG_{n:04}.png": scene(n, 32) for n in range(40)}
    places = np.random.default_rng(0).uniform(0, 54, (40, 2))
    bench = {
        f"{'cd'[n % 2]}/{n}.png": noisy(with_part(scene(99), x, y, 9), n)
        for n, (x, y) in enumerate(places)
    }
    path = save(tmp_path / "set", photos | bench)
    assert split_by_name(splits := splits_of(path)) == split_by_name(
        splits_of(path, grouping=False)
    )
    assert not splits.found


@pytest.mark.parametrize(
    "pair",
    [
        ("a/clip1_frame_0001.jpg", "a/clip1_frame_0950.jpg"),
        ("a/yard.mp4_12.jpg", "b/yard.mp4_700.jpg"),
        ("a/video3-001.png", "test/a/video3-090.png"),
        ("a/IMG_0412_BURST001.jpg", "a/IMG_0412_BURST002_COVER.jpg"),
        (f"a/dog_jpg.rf.{'0' * 32}.jpg", f"test/a/dog_jpg.rf.{'f' * 32}.jpg"),
        ("a/IMG_7.jpg", "a/IMG_7_flipped.png"),
        ("a/7_aug_0.jpg", "a/7 - Copy (2).jpg"),
    ],
)
def test_names_that_relate_images(pair):
    others = "a/clip2_frame_0001.jpg", "a/IMG_8.jpg", "b/IMG_7.jpg"
    assert grouped_names(*others, *pair) == [[3, 4]]


@pytest.mark.parametrize(
    "name",
    [
        *("cat/cat.{}.jpg", "cat/cat_{:03}.jpg", "a/IMG_{:04}.jpg", "a/cat ({}).jpg"),
        *("Ann_Lee/Ann_Lee_{:04}.jpg", "frames/frame_{}.jpg", "a/2024_crop_{}.jpg"),
    ],
)
def test_names_that_only_count_images(name):
    assert grouped_names(*map(name.format, range(20)), "z/1.jpg") == []


def test_a_name_that_recurs_in_another_class_or_split_is_another_thing():
    assert grouped_names("a/1.jpg", "a/1.png", "b/1.jpg", "test/a/1.jpg") == []
    frames = [f"{folder}/frame{n}.jpg" for folder in ("a", "b", "test/a") for n in (1, 2)]
    assert grouped_names(*frames) == [[0, 1], [2, 3], [4, 5]]


def test_a_class_that_is_one_recording_gives_its_end_after_a_gap(tmp_path):
    frames = {f"a/{n}.png": frame for n, frame in enumerate(pan(0, 60))}
    photos = {f"b/{n}.png": scene(n) for n in range(20)}
    splits = splits_of(save(tmp_path / "set", frames | photos))
    found = split_by_name(splits)
    runs = [(name, len(list(run))) for name, run in itertools.groupby(map(found.get, frames))]
    assert runs == [("train", 38), (None, 3), ("validation", 4), (None, 3), ("test", 12)]
    assert "Only a second recording" in splits.cautions[0]
    numbers = [set(part.groups[part.rows]) for part in splits.parts.values()]
    assert len(set().union(*numbers)) == sum(map(len, numbers))


def test_relatives_of_given_test_images_are_not_trained_on(tmp_path):
    train = {f"train/{'ab'[n % 2]}/{n}.png": scene(n) for n in range(10)}
    mirrored = compressed(scene(4).transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    path = save(tmp_path / "set", train | {"test/a/x.png": mirrored, "test/b/y.png": scene(20)})
    splits = splits_of(path, validation_fraction=0.0)
    assert {name[6:] for name in train} - set(split_by_name(splits)) == {"a/4.png"}
    assert len(splits.parts["test"].rows) == 2
    assert splits.cautions[0].startswith("Left out 1 of the 10 training images")
    assert len(splits_of(path, name="cifar10", validation_fraction=0.0).parts["train"].rows) == 10

    save(path, {name.replace("train", "test"): noisy(photo, 0) for name, photo in train.items()})
    with pytest.raises(UserError, match="Every training image of a, b is related"):
        splits_of(path)


def test_a_pattern_and_a_column_say_what_pictures_cannot(tmp_path):
    files = {f"{'ab'[n % 2]}/p{n // 4}/eyes/{n}.png": scene(n, 16) for n in range(48)}
    path = save(tmp_path / "set", files)
    rows = [f"{file},{file[0]},{file.split('/')[1]}" for file in files]
    (tmp_path / "set" / "t.csv").write_text("\n".join(["file,label,who", *rows]))
    by_column = splits_of(path / "t.csv", group_column="who")
    (path / "t.csv").unlink()
    for splits in (by_column, splits_of(path, group_pattern=r"^\w/(p\d+)/")):
        pairs = {(int(name[5:-4]) // 4, split) for name, split in split_by_name(splits).items()}
        assert (len(pairs), len(splits.parts)) == (12, 3)

    whole = splits_of(path, group_pattern="^(a)/")
    assert set(whole.parts["test"].labels) == {1}
    assert "No test images of a" in whole.cautions[0]
    for pattern, problem in (("(p", "not usable"), ("p", "no group"), ("(q)", "like a/p0/eyes")):
        with pytest.raises(UserError, match=problem):
            splits_of(path, group_pattern=pattern)
    with pytest.raises(UserError, match="would be ignored"):
        splits_of(path, group_pattern="(p)", grouping=False)


def test_images_are_looked_at_once_whatever_the_size_and_fractions(tmp_path, monkeypatch):
    splits_of(path := save(tmp_path / "set", shots(range(6))))
    monkeypatch.delattr(grouping, "find_groups")
    assert load_dataset(data_config(path, image_size=8, test_fraction=0.3)).notes


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(1, 30), min_size=3, max_size=8), min_size=1, max_size=4))
def test_three_groups_give_a_class_images_to_test_and_two_groups_to_keep(classes):
    sizes = [size + 1 for own in classes for size in own]
    labels = np.repeat(np.arange(len(classes)), [sum(own) + len(own) for own in classes])
    groups = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.arange(len(labels))
    # Named groups are never cut.
    part = Part(rows, rows, labels, group_names=list(map(str, groups)), groups=groups)
    held, gap = hold_out_groups(part, 0.2, lambda firsts: hold_out(firsts.labels, 0.2), spare=2)
    assert not gap.any()
    assert not set(groups[held]) & set(groups[~held])
    for label in range(len(classes)):
        assert held[labels == label].any()
        assert len(set(groups[~held & (labels == label)])) >= 2


def test_two_clips_in_no_order_stay_whole_and_a_lone_one_gets_a_warning(tmp_path):
    clips = {"a": pan(0, 16) + pan(1, 16), "b": pan(2, 32)}
    numbers = np.random.default_rng(0).permutation(32).tolist()
    files = {f"{c}/{n}.png": f for c in clips for n, f in zip(numbers, clips[c], strict=True)}
    splits = splits_of(save(tmp_path / "set", files), validation_fraction=0.0)
    found = [split_by_name(splits)[f"a/{n}.png"] for n in numbers]
    assert sorted([found[:16], found[16:]]) == [["test"] * 16, ["train"] * 16]
    assert splits.cautions[-1].startswith("The images of b are nearly all alike")
