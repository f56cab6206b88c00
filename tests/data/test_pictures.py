"""What fitting and scaling keep of a picture, and the forms that pictures are given in."""

import io
import re
import struct
import threading
import time
import warnings
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile, PngImagePlugin

from multiverse_jax.config import make_config
from multiverse_jax.data import images
from multiverse_jax.data.images import decode_image, decode_images
from multiverse_jax.data.inputs import as_images
from multiverse_jax.data.loading import load_dataset, load_labelled
from multiverse_jax.data.preprocessing import Geometry, Preprocessing
from multiverse_jax.errors import UserError
from tests.data.samples import data_config, load_path, pixels, write_images

COLOUR = Geometry(8, 8, 3)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, format, **options
    )
    return file.getvalue()


def deep_colour_png(levels):
    """Pillow cannot write one."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)
    header = b"IHDR" + struct.pack(">IIBBBBB", levels.shape[1], len(levels), 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    )


def test_padding_and_stretching_keep_the_whole_picture():
    (tall,) = pixels(1, (8, 4, 3))
    padded = decode_image(tall, Geometry(8, 8, 3, fit="pad"))
    np.testing.assert_array_equal(padded, np.pad(tall, ((0, 0), (2, 2), (0, 0))))
    stretched = decode_image(tall, Geometry(8, 8, 3, fit="stretch"))
    np.testing.assert_array_equal(stretched, Image.fromarray(tall).resize((8, 8)))
    central = decode_image(tall, Geometry(4, 4, 3, crop=0.5, fit="pad"))
    np.testing.assert_array_equal(central, np.pad(tall[2:6, 1:3], ((0, 0), (1, 1), (0, 0))))


def test_heavy_cropping_is_told_and_the_fit_travels(tmp_path):
    for name in ("set", "other"):
        write_images(tmp_path / name, [f"{n % 2}/{name}{n}.png" for n in range(8)], (4, 16, 3))
    for _ in ("decoded", "from the cache"):
        (warning,) = load_path(tmp_path / "set", image_size=4, fit="crop").warnings
        assert re.search("loses 75%.*data.fit=pad", warning)
    dataset = load_path(tmp_path / "set", image_size=16, fit="pad")
    assert not dataset.warnings
    trained = Preprocessing(**vars(dataset.preprocessing))
    _, scored, _ = load_labelled(tmp_path / "other", trained, "01", data_config(), dataset.lineage)
    predicted = as_images(sorted(tmp_path.glob("other/*/*")), trained)[:]
    np.testing.assert_array_equal(scored.images, predicted)
    assert {i.tobytes() for i in dataset.train.images} < {i.tobytes() for i in predicted}
    assert not predicted[:, :6].any()


@pytest.mark.parametrize(("shape", "encode"), [((8, 8), encoded), ((8, 8, 3), deep_colour_png)])
def test_a_narrow_range_is_told_and_can_be_set(shape, encode):
    levels = pixels(6, shape)
    levels[:, 0], levels[:, 1] = 0, 255
    data = {"x_train": [encode(x.astype(np.uint16) + 900) for x in levels], "y_train": [0, 1] * 3}
    whole = {"test_fraction": 0.0, "validation_fraction": 0.0}
    assert load_dataset(data_config(**whole), data).preprocessing.pixel_range == (868, 1187)
    warnings = load_dataset(data_config(pixel_range=(0, 65535), **whole), data).warnings
    assert "from about 900 to 1155" in "".join(warnings)
    dataset = load_dataset(data_config(pixel_range=(900, 1155), **whole), data)
    assert "16-bit" not in "".join(dataset.warnings)
    np.testing.assert_array_equal(dataset.train.images.squeeze(), levels)
    predicted = as_images(Image.open(io.BytesIO(data["x_train"][0])), dataset.preprocessing)
    np.testing.assert_array_equal(predicted.squeeze(), levels[0])


def test_the_range_as_people_type_it():
    for typed in ("0,4095", "(0, 4095)", "0-4095", [0, 4095]):
        assert make_config({"data.pixel_range": typed}).data.pixel_range == (0, 4095)
    for typed in ("4095", 4095, "9,9", "0,70000", "-5,9", "(-5, 9)", "a,b"):
        with pytest.raises(UserError, match="pixel_range must be"):
            make_config({"data.pixel_range": typed})


def test_tiffs_are_read_rightly_or_refused_by_cause():
    (grey,), geometry = pixels(1, (8, 8)), Geometry(8, 8, 1)
    deep = grey.astype(np.uint16) * 257
    inverted = encoded(~deep, "TIFF", tiffinfo={262: 0})
    np.testing.assert_array_equal(decode_image(inverted, geometry)[..., 0], grey)
    with pytest.raises(UserError, match="planar"):
        decode_image(encoded(deep, "TIFF", tiffinfo={284: 2}), geometry)


def png_with_large_notes(image, size=3_000_000):
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", 'tiff:Orientation="3"' + "x" * size, zip=True)
    texts.add_text("Comment", "x" * size, zip=True)
    return encoded(image, icc_profile=bytes(size), pnginfo=texts)


def test_large_profiles_and_texts_do_not_stop_a_png_and_may_turn_it():
    (image,) = pixels(1)
    decoded = decode_image(png_with_large_notes(image), COLOUR)
    np.testing.assert_array_equal(decoded, image[::-1, ::-1])


def test_a_png_s_texts_have_a_limit_together(monkeypatch):
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_MEMORY", 5_000_000)
    with pytest.raises(UserError, match="texts and colour profile are too large"):
        decode_image(png_with_large_notes(pixels(1)[0], 2_000_000), COLOUR)


def test_pillow_s_settings_stay_as_the_program_had_them(monkeypatch):
    def settings():
        limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, Image.core.get_block_size()
        registered = dict(Image.OPEN), dict(Image.SAVE), dict(Image.EXTENSION)
        return limits, registered, ImageFile.LOAD_TRUNCATED_IMAGES, list(warnings.filters)

    Image.init()
    # So that a change would show even if an earlier test had made it already.
    images.readable_formats.cache_clear()
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1_000_000)
    before, (image,) = settings(), pixels(1)
    pillow_heif.from_pillow(Image.fromarray(image)).save(heic := io.BytesIO())
    given = [heic.getvalue(), png_with_large_notes(image), heic.getvalue()[:40]]
    assert decode_images(given, COLOUR)[1] == {2: "an image in memory: it is a damaged HEIF file"}
    assert settings() == before
    assert "HEIF" not in Image.OPEN


def test_an_unsupported_format_is_not_called_damaged():
    with pytest.raises(UserError, match="format is not supported") as refusal:
        decode_image(encoded(pixels(1)[0], "PCX"), COLOUR)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("mode", ["P", "CMYK", "1", "LA"])
def test_every_form_of_an_image_trains_and_predicts_alike(tmp_path, mode):
    pictures = [Image.fromarray(image).convert(mode) for image in pixels(4)]
    contents = [encoded(picture, "TIFF") for picture in pictures]
    paths = [tmp_path / f"{number}.tif" for number in range(4)]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    expected = [np.asarray(picture.convert("RGB")) for picture in pictures]
    config = data_config(test_fraction=0.0, validation_fraction=0.0, channels=3)
    for given in (pictures, paths, list(map(io.BytesIO, contents)), [*paths[:3], expected[3]]):
        dataset = load_dataset(config, {"x_train": given, "y_train": [0, 1, 0, 1]})
        np.testing.assert_array_equal(dataset.train.images, expected)
        np.testing.assert_array_equal(as_images(given, COLOUR)[:], expected)
        np.testing.assert_array_equal(as_images(given[0], COLOUR)[:], expected[:1])


def test_closed_and_truncated_images_are_refused(tmp_path):
    content = encoded(pixels(1)[0])
    (tmp_path / "a.png").write_bytes(content)
    with Image.open(tmp_path / "a.png") as left, (tmp_path / "a.png").open("rb") as file:
        closed = Image.fromarray(pixels(1)[0])
        closed.close()
    cut = Image.open(io.BytesIO(content[:-60]))
    for given, cause in ((left, "closed"), (closed, "closed"), (file, "closed"), (cut, "trunc")):
        with pytest.raises(UserError, match=cause):
            as_images(given, COLOUR)
        with pytest.raises(UserError, match=cause):
            load_dataset(data_config(), {"x_train": [given] * 2, "y_train": [0, 1]})


def test_threads_share_one_budget_of_pixels(monkeypatch):
    inside, counts = set(), []

    def fit(image, geometry):
        inside.add(threading.get_ident())
        time.sleep(0.01)
        counts.append(len(inside))
        inside.remove(threading.get_ident())
        return 0

    monkeypatch.setattr(images, "fit_image", fit)
    monkeypatch.setattr(images, "_PIXELS_AT_ONCE", 2 * 64)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    decode_images([encoded(pixels(1)[0])] * 8, COLOUR)
    assert len(counts) == 8
    assert max(counts) <= 2


def test_pictures_over_a_thread_s_share_are_decoded_later(monkeypatch):
    given = [encoded(pixels(1, (side, side, 3))[0]) for side in (4, 30, 8, 4, 11)] + [b""]
    expected = decode_images(given, COLOUR)
    monkeypatch.setattr(images, "_PIXELS_AT_ONCE", 200)
    monkeypatch.setattr("os.cpu_count", lambda: 5)
    np.testing.assert_equal(decode_images(given, COLOUR), expected)
