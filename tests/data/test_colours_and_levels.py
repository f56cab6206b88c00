import io
import struct

import numpy as np
import pytest
from PIL import Image

from multiverse_jax.data.images import decode_image
from multiverse_jax.data.levels import range_for, used_levels
from multiverse_jax.data.preprocessing import Geometry

# From linear light to XYZ under D50.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
P3 = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
STORED = (190, 70, 60)


def icc(space, tags):
    tags = tags | {b"wtpt": xyz((0.9642, 1, 0.8249))}
    start, index, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        index += name + struct.pack(">II", start + len(body), len(data))
        body += data
    kind = b"mntr" + space + b"XYZ "
    head = struct.pack(">I4xI12s12x4s28x", start + len(body), 0x02100000, kind, b"acsp")
    return (
        (head + tags[b"wtpt"][8:]).ljust(128, b"\0") + struct.pack(">I", len(tags)) + index + body
    )


def xyz(values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))


def curve(gamma):
    return b"curv" + struct.pack(">IIH2x", 0, 1, round(gamma * 256))


def encoded(light):
    return 255 * (1.055 * light ** (1 / 2.4) - 0.055)


WIDE = icc(
    b"RGB ",
    {c + b"XYZ": xyz(P3[:, n]) for n, c in enumerate((b"r", b"g", b"b"))}
    | {c + b"TRC": curve(2) for c in (b"r", b"g", b"b")},
)
LINEAR_GREY = icc(b"GRAY", {b"kTRC": curve(1)})


def saved(image, profile=None):
    image.save(file := io.BytesIO(), "PNG", icc_profile=profile)
    return file.getvalue()


def colour_of(picture, channels=3, **options):
    return decode_image(picture, Geometry(1, 1, channels, **options)).ravel()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_profile_is_applied_unless_the_model_was_trained_without(mode):
    file = saved(Image.new(mode, (4, 4), STORED), WIDE)
    expected = encoded(np.linalg.solve(SRGB, P3 @ (np.array(STORED) / 255) ** 2))
    np.testing.assert_allclose(colour_of(file), expected, atol=1.5)
    np.testing.assert_allclose(colour_of(Image.open(io.BytesIO(file))), expected, atol=1.5)
    assert tuple(colour_of(file, colour_profiles=False)) == STORED


def test_a_grey_profile_is_applied():
    file = saved(Image.new("L", (4, 4), 60), LINEAR_GREY)
    np.testing.assert_allclose(colour_of(file, channels=1), encoded(60 / 255), atol=1.5)


@pytest.mark.parametrize("profile", [b"nonsense", WIDE[:150], LINEAR_GREY])
def test_a_profile_that_is_damaged_or_of_another_kind_is_ignored(profile):
    assert tuple(colour_of(saved(Image.new("RGB", (4, 4), STORED), profile))) == STORED


def test_hot_pixels_and_one_burnt_picture_do_not_widen_the_range():
    levels = np.random.default_rng(0).integers(400, 481, (60, 64, 64), np.uint16)
    levels[:, 0, 0], levels[7] = 65535, 65535
    assert used_levels(saved(Image.fromarray(image)) for image in levels) == (400, 480)


def test_a_flat_picture_gets_a_range_and_an_8_bit_one_none():
    flat = saved(Image.fromarray(np.full((4, 4), 500, np.uint16)))
    assert range_for(used_levels([flat])) == (499, 501)
    assert used_levels([saved(Image.new("L", (4, 4))), b"damaged"]) is None
