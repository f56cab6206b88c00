import dataclasses
import json
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from multiverse_jax.data import images
from multiverse_jax.data.images import decode_image, stored_shape
from multiverse_jax.data.inputs import as_images
from multiverse_jax.data.preprocessing import Geometry, Preprocessing
from multiverse_jax.errors import UserError
from tests.data.samples import pixels


def saved(folder, array, name="image.png", **options):
    Image.fromarray(array).save(folder / name, **options)
    return folder / name


@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "RGB"), ("tiff", "RGB"), ("tiff", "L"), ("webp", "RGB")]
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_the_picture_upright(tmp_path, suffix, mode, orientation):
    picture = Image.fromarray(pixels(1, (6, 10, 3))[0]).convert(mode)
    exif = picture.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(path := tmp_path / f"image.{suffix}", exif=exif, lossless=True)
    upright = np.atleast_3d(ImageOps.exif_transpose(picture))
    assert stored_shape(path) == upright.shape
    np.testing.assert_array_equal(decode_image(path, Geometry(*upright.shape)), upright)


def test_a_malformed_tag_beside_the_orientation_does_no_harm(tmp_path):
    # The resolution (282) should be a fraction, and is text.
    tags = struct.pack("<HHHII HHI4sI", 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)
    path = saved(tmp_path, pixels(1, (6, 10))[0], "a.png", exif=b"II*\0\x08\0\0\0" + tags)
    expected = np.rot90(np.asarray(Image.open(path)), -1)
    np.testing.assert_array_equal(decode_image(path, Geometry(10, 6, 1))[..., 0], expected)


@pytest.mark.parametrize("given", [pixels(3, (8, 8)), Image.new("I", (8, 8), 200)])
def test_inputs_that_could_be_misread_are_refused(given):
    with pytest.raises(UserError, match=r"channels first|no known range"):
        as_images(given, Geometry(8, 8, 3))


@pytest.mark.parametrize(
    ("format", "mode", "tolerance"),
    [
        *((format, "RGB", 0) for format in ("BMP", "TIFF", "WEBP")),
        ("PNG", "RGBA", 0),
        ("TIFF", "CMYK", 0),
        ("PNG", "P", 8),
        ("JPEG", "RGB", 3),
        ("JPEG", "CMYK", 3),
        ("HEIF", "RGB", 3),
    ],
)
def test_one_picture_in_any_format_and_under_any_name(tmp_path, format, mode, tolerance):
    picture, geometry = (
        Image.fromarray(pixels(1, (2, 3, 3))[0]).resize((300, 200)),
        Geometry(8, 8, 3),
    )
    picture.save(tmp_path / "plain.png")
    expected = decode_image(tmp_path / "plain.png", geometry).astype(int)
    if format == "HEIF":
        pillow_heif.from_pillow(picture).save(tmp_path / "other.gif", quality=95)
    else:
        picture.convert(mode).save(tmp_path / "other.gif", format, lossless=True, quality=95)
    assert np.abs(decode_image(tmp_path / "other.gif", geometry) - expected).max() <= tolerance


def test_the_absence_of_heic_is_explained(tmp_path, monkeypatch):
    (tmp_path / "photo.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    monkeypatch.setattr(images, "readable_formats", lambda: ["JPEG"])
    with pytest.raises(UserError, match=r"photo\.jpg: HEIC needs the heic extra"):
        decode_image(tmp_path / "photo.jpg", Geometry(8, 8, 3))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_pixels_of_unknown_range_are_refused(tmp_path, dtype):
    with pytest.raises(UserError, match="no known range"):
        decode_image(saved(tmp_path, np.ones((8, 8), dtype), "a.tiff"), Geometry(8, 8, 1))


def test_sixteen_bits_are_scaled(tmp_path):
    (grey,) = pixels(1, (8, 8))
    path = saved(tmp_path, grey.astype(np.uint16) * 257)
    assert stored_shape(path) == (8, 8, 1)
    np.testing.assert_array_equal(decode_image(path, Geometry(8, 8, 1))[..., 0], grey)


def test_transparent_pixels_are_white(tmp_path):
    path = saved(tmp_path, np.array([[[9, 9, 9, 0], [1, 2, 3, 255]]], np.uint8))
    assert decode_image(path, Geometry(1, 2, 3)).tolist() == [[[255, 255, 255], [1, 2, 3]]]


def test_the_crop_is_central(tmp_path):
    (image,) = pixels(1, (8, 16, 3))
    decoded = decode_image(saved(tmp_path, image), Geometry(4, 4, 3, crop=0.5))
    np.testing.assert_array_equal(decoded, image[2:6, 6:10])


@pytest.mark.parametrize("shape", [(12, 9), (12, 9, 3), (7, 20, 4)])
@pytest.mark.parametrize("channels", [1, 3])
def test_arrays_and_files_agree(tmp_path, shape, channels):
    batch, geometry = pixels(2, shape), Geometry(6, 6, channels, crop=0.8)
    paths = [saved(tmp_path, image, f"{row}.png") for row, image in enumerate(batch)]
    np.testing.assert_array_equal(as_images(batch, geometry), as_images(paths, geometry)[:])


@pytest.mark.parametrize(
    ("array", "remedy"),
    [
        (np.zeros((2, 8, 8, 3)), "uint8"),
        (pixels(2, (3, 8, 8)), "transpose"),
        (pixels(1)[0], r"x\[None\]"),
        (pixels(2, (64,)), "Reshape"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(array, remedy):
    with pytest.raises(UserError, match=remedy):
        as_images(array, Geometry(8, 8, 3))


@pytest.mark.parametrize("kept", [0, 30, -200])
def test_a_damaged_file_is_named(tmp_path, kept):
    path = saved(tmp_path, pixels(1, (64, 64, 3))[0], "cut.jpg")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"cut\.jpg"):
        decode_image(path, Geometry(8, 8, 3))


def test_the_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 63)
    with pytest.raises(UserError, match="over 63 pixels"):
        decode_image(saved(tmp_path, pixels(1)[0]), Geometry(8, 8, 3))


def test_standardising_by_image_guards_flat_images():
    batch = np.concatenate([pixels(1), np.full((1, 8, 8, 3), 7, np.uint8)])
    noisy, flat = np.asarray(Preprocessing(8, 8, 3, standardize="image").apply(batch))
    np.testing.assert_allclose([noisy.mean(), noisy.std()], [0, 1], atol=1e-5)
    np.testing.assert_allclose(flat, 0, atol=1e-4)


def test_preprocessing_survives_json():
    original = Preprocessing(8, 8, 3, 0.5, "channel", (0.1, 0.2, 0.3), (1.0, 2.0, 3.0))
    assert {Preprocessing(**json.loads(json.dumps(dataclasses.asdict(original))))} == {original}


def test_arrays_and_pillow_images_are_treated_as_files_are(tmp_path):
    image = Image.fromarray(pixels(1)[0]).quantize(16)
    image.save(tmp_path / "palette.png")
    geometry = Geometry(8, 8, 3, crop=0.5)
    expected = as_images([tmp_path / "palette.png"], geometry)[:]
    for given in (image, [image], np.asarray(image.convert("RGB"))[None]):
        np.testing.assert_array_equal(as_images(given, geometry), expected)
