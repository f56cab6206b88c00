"""`predict --maps`: where the net looked, over the user's own pictures."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.data.images import decode_image
from multiverse_jax.data.preprocessing import FITS, Geometry
from multiverse_jax.inference.evidence import Evidence
from multiverse_jax.reporting.overlays import overlay
from tests.inference.random_models import IMAGES, TIED, random_model


@pytest.fixture(scope="module")
def model():
    return random_model(TIED)


@pytest.fixture
def photos(tmp_path):
    for name in ("a/cat.jpg", "b/Cat.png", "b/cat-2.png"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[0]).resize((400, 300)).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def evenly(values):
    return Evidence(values[None], *((np.arange(side) + 0.5) / side for side in values.shape))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("crop", [1.0, 0.7])
@pytest.mark.parametrize("shape", [(200, 400), (400, 200)])
def test_the_light_falls_where_the_net_saw_a_spot(fit, crop, shape):
    geometry, picture = Geometry(48, 32, 1, crop, fit=fit), np.zeros((*shape, 1), np.uint8)
    y, x = shape[0] // 2 - 50, shape[1] // 2 + 30
    picture[y - 8 : y + 8, x - 8 : x + 8] = 255
    seen = decode_image(picture, geometry)[..., 0].astype(float)
    drawn = overlay(np.zeros_like(picture), evenly(seen), 0, geometry)[..., 0]
    centre = (np.indices(shape) * drawn).sum(axis=(1, 2)) / drawn.sum()
    np.testing.assert_allclose(centre + 0.5, (y, x), atol=4)


def test_what_was_cropped_away_is_dark_and_evidence_against_is_not_lit():
    white = np.full((10, 30, 3), 255, np.uint8)
    red = overlay(white, evenly(np.array([[-1.0, 1.0]])), 0, Geometry(8, 8, 3))[0, :, 0]
    assert red[:10].max() == red[20:].max() < red[10] == red[14] < red[19] == 255


def test_each_image_gets_a_file_of_its_own_and_a_second_call_the_same(model, photos):
    (photos / "a" / "broken.png").write_bytes(b"no")
    for _ in range(2):
        with pytest.raises(mv.UserError, match="1 file") as raised:
            mv.predict(model, photos, maps=photos / "maps")
        files = [Path(row["map"]) for row in raised.value.result]
        assert [file.name for file in files] == ["cat.png", "Cat-2.png", "cat-2-2.png"]
        assert sorted((photos / "maps").iterdir()) == sorted(files)
    with Image.open(files[0]) as drawn:
        assert drawn.size == (400, 300)


def test_arrays_and_turned_photos(model, tmp_path):
    rows = mv.predict(model, IMAGES[:2, ..., 0], maps=tmp_path / "grey")
    assert [Path(row["map"]).name for row in rows] == ["0.png", "1.png"]
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (400, 300)).save(tmp_path / "turned.jpg", exif=exif)
    (row,) = mv.predict(model, tmp_path / "turned.jpg", maps=tmp_path / "maps")
    with Image.open(row["map"]) as drawn:
        assert drawn.size == (300, 400)


@pytest.mark.parametrize("folder", ["a", "b", "b/Cat.png"])
def test_no_map_goes_over_or_among_the_user_s_pictures(model, photos, folder):
    before = {file: file.read_bytes() for file in photos.rglob("*.*")}
    with pytest.raises(mv.UserError, match="a new or an empty folder"):
        mv.predict(model, photos, maps=photos / folder)
    assert {file: file.read_bytes() for file in photos.rglob("*.*")} == before
