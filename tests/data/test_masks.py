"""Masks are left out, and pictures that only resemble them are not."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from multiverse_jax.data.sources import masks
from multiverse_jax.data.sources.locate import locate
from tests.data.samples import data_config


def photo(n):
    levels = np.random.default_rng(n).integers(30, 220, (4, 4, 3), np.uint8)
    return Image.fromarray(levels).resize((64, 48), Image.Resampling.BICUBIC)


def mask(n, level=255):
    """The first is empty, as that of a sound part is."""
    picture = Image.new("L", (64, 48))
    ImageDraw.Draw(picture).ellipse((8, 8, 20 + 6 * n, 40), fill=level * bool(n))
    return picture


def numbered_regions(n):
    return Image.fromarray(np.asarray(mask(n, 2), np.uint16))


def drawing(n):
    picture = Image.new("L", (64, 48), 255)
    ImageDraw.Draw(picture).line((4, 4 + 9 * n, 60, 30), fill=0, width=2)
    return picture


def write(folder, layout, picture):
    files = []
    for n in range(4):
        file = folder / layout.format(name=("ant", "bee")[n % 2], n=n)
        file.parent.mkdir(parents=True, exist_ok=True)
        picture(n).save(file)
        files.append(str(file))
    return files


def read(path, **fields):
    return locate(path, data_config(**fields), training=True)


def images_of(path, **fields):
    return sorted(read(path, **fields).listing.parts["train"].images)


@pytest.mark.parametrize(
    ("photos", "beside", "picture"),
    [
        ("{name}/{n}.jpg", "{name}/{n}.png", mask),
        ("{name}/{n}.png", "{name}/{n}.tif", numbered_regions),
        ("{name}/{n}.png", "{name}/{n}_mask.jpg", mask),
        ("{name}/a ({n}).png", "{name}/a ({n})_mask_1.png", mask),
        ("{name}/{n}.jpg", "{name}/{n}_Segmentation.png", lambda n: mask(n, 90).convert("P")),
        ("{name}/img_{n}.jpg", "{name}/mask_{n}.png", mask),
        ("{name}/{n}.jpg", "{name}/ground_truth/{n}.png", mask),
        ("{name}/{name}/{n}.png", "{name}/{name} GT/{n}.png", mask),
        ("images/{name}/{n}.jpg", "masks/{name}/{n}.png", mask),
        ("images/{name}_{n}.jpg", "annotations/trimaps/{name}_{n}.png", numbered_regions),
    ],
)
def test_masks_are_left_out_and_named(tmp_path, caplog, photos, beside, picture):
    expected = sorted(write(tmp_path / "set", photos, photo))
    clean = read(tmp_path / "set").fingerprint
    write(tmp_path / "set", beside, picture)
    assert images_of(tmp_path / "set") == expected
    assert read(tmp_path / "set").fingerprint == clean
    assert all(message.startswith("Left out, as the masks") for message in caplog.messages)
    assert caplog.messages


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("{name}/{n}.jpg", photo), ("{name}/{n}.png", photo)),
        (("{name}/{n}.jpg", photo), ("{name}/{n}.gif", lambda n: photo(n).quantize(24))),
        (("{name}/{n}.jpg", photo), ("{name}/{n}_mask.jpg", lambda n: photo(n + 9))),
        (("{name}/{n}.jpg", photo), ("{name}/{n}.png", lambda n: drawing(n).resize((50, 50), 0))),
        (("{name}/{n}.jpg", photo), ("mask/{n}.png", drawing)),
        (("{name}/{n}.png", drawing), ("{name} mask/{n}.png", lambda n: drawing(3 - n))),
        (("{name}/{n}.jpg", mask), ("{name}/{n}.png", mask)),
        (("{name}/{n}.jpg", lambda n: drawing(3 - n)), ("{name}/{n}.png", drawing)),
    ],
)
def test_what_is_no_mask_stays(tmp_path, first, second):
    files = write(tmp_path / "set", *first) + write(tmp_path / "set", *second)
    assert images_of(tmp_path / "set") == sorted(files)


def test_the_switch_keeps_them_and_the_cache_spares_a_second_look(tmp_path, monkeypatch):
    write(folder := tmp_path / "set", "{name}/{n}.jpg", photo)
    write(folder, "{name}/{n}.png", mask)
    assert len(images_of(folder, skip_masks=False)) == 8
    assert read(folder).fingerprint != read(folder, skip_masks=False).fingerprint
    monkeypatch.delattr(masks, "_is_mask")
    assert len(images_of(folder)) == 4


@pytest.mark.parametrize("cells", [["{}"], ["{}.jpg", "{}.png"]])
def test_a_table_leads_to_the_photos(tmp_path, cells):
    expected = write(tmp_path / "set", "{n}.jpg", photo)
    write(tmp_path / "set", "{n}.png", mask)
    rows = [f"{cell.format(n)},{'xy'[n % 2]}" for n in range(4) for cell in cells]
    (tmp_path / "set" / "labels.csv").write_text("\n".join(["id,label", *rows]))
    assert images_of(tmp_path / "set" / "labels.csv") == expected
