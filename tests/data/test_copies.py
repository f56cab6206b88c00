import numpy as np
import pytest
from PIL import Image, ImageDraw

from multiverse_jax.data import copies
from multiverse_jax.data.copies import Looks, are_copies
from multiverse_jax.data.duplicates import groups_of_duplicates, in_detail, same_picture
from multiverse_jax.data.grouping import sharing
from tests.data.scenes import compressed, noisy, pan, scene, with_part

COPIES = {
    "compressed": compressed,
    "shrunk": lambda picture: picture.resize((40, 40)),
    "stretched": lambda picture: picture.resize((128, 90)),
    "brighter": lambda picture: noisy(picture, 0, 1, gain=1.15),
    "trimmed": lambda picture: picture.crop((2, 1, 95, 94)),
    **{turn.name: lambda picture, turn=turn: picture.transpose(turn) for turn in Image.Transpose},
}
RELATIVES = {
    "moved": lambda picture: picture.crop((8, 0, 96, 88)),
    "tilted": lambda picture: picture.rotate(4, Image.Resampling.BICUBIC).crop((4, 4, 92, 92)),
    "dark and grey": lambda picture: noisy(picture.convert("L"), 0, 1, gain=0.3),
    "dim in 16 bits": lambda picture: Image.fromarray(np.uint16(picture.convert("L")) // 4 + 900),
}


def relatives(pictures):
    numbers = Looks.of(pictures).relatives(np.arange(len(pictures)), lambda rows: len(rows) > 50)
    return sharing(numbers.tolist())


def duplicates(pictures):
    pairs = Looks.of(pictures).nearest_earlier(copies.NEAR, 10)
    return groups_of_duplicates(pairs, in_detail(pictures))


@pytest.mark.parametrize("change", [*COPIES, *RELATIVES])
def test_a_copy_is_a_duplicate_and_another_shot_only_a_relative(change):
    pictures = [scene(n, 96) for n in range(10)]
    pictures.append((COPIES | RELATIVES)[change](pictures[3]))
    assert relatives(pictures) == [[3, 10]]
    assert duplicates(pictures) == ([[3, 10]] if change in COPIES else [])


def test_look_alikes_do_not_chain_and_a_copy_among_them_is_found():
    places = np.random.default_rng(0).uniform(4, 20, (120, 2))
    ground = Image.new("RGB", (64, 64), "grey")
    discs = [noisy(with_part(ground, x, y, 36), n, 5) for n, (x, y) in enumerate(places)]
    assert relatives([*discs, discs[7].transpose(Image.Transpose.FLIP_LEFT_RIGHT)]) == [[7, 120]]


def test_cells_find_what_comparing_all_pairs_finds(monkeypatch):
    photos = [scene(n, 32) for n in range(150)]
    turns = list(Image.Transpose)
    pictures = photos + [noisy(photos[n].transpose(turns[n % 7]), n) for n in range(0, 150, 5)]
    expected = [[n, 150 + n // 5] for n in range(0, 150, 5)]
    assert relatives(pictures) == expected
    monkeypatch.setattr(copies, "_CELL", 60)
    assert relatives(pictures) == expected


def test_blank_tiny_and_damaged_pictures_are_related_only_if_identical(tmp_path):
    (tmp_path / "bad.png").write_text("no")
    tiny = scene(0).resize((8, 8))
    blanks = [Image.new("L", (20, 20), level) for level in (9, 200, 9)]
    pictures = [*blanks, tiny, noisy(tiny, 0), tmp_path / "bad.png", tmp_path / "bad.png"]
    assert relatives(pictures) == [[0, 2]]
    assert list(Looks.of(pictures).problems) == [5, 6]


def test_unlabelled_images_are_told_from_mirrored_and_near_copies_of_held_out_ones():
    held_out = np.array([scene(n) for n in range(6)])
    near = scene(1).crop((4, 0, 64, 60)).resize((64, 64))
    images = np.array([held_out[0, :, ::-1], near, scene(10), scene(11), noisy(scene(11), 0)])
    assert are_copies(images, held_out).tolist() == [True, True, False, False, False]


def test_a_small_difference_in_a_large_picture_is_no_duplicate():
    bench = scene(0, 256)
    parts = [(30, 30, "red"), (200, 90, "red"), (200, 90, "green"), (248, 248, "white")]
    assert duplicates([noisy(with_part(bench, x, y, 6, c), x) for x, y, c in parts]) == []
    pages = [Image.new("RGB", (400, 500), "white") for _ in range(3)]
    for page, total in zip(pages, ("1,380", "1,880", "1,380"), strict=True):
        ImageDraw.Draw(page).text(
            (30, 30), f"An invoice\n\nFor the repair\n\nTotal {total}", "black"
        )
    assert duplicates([*pages[:2], compressed(pages[2], 90)]) == [[0, 2]]


def test_other_colours_and_another_light_are_no_duplicates():
    arrow = np.asarray(with_part(Image.new("L", (64, 64)), 10, 20, 20, 255))[..., None] > 0
    pink, blue = (np.uint8(np.where(arrow, 30, c)) for c in ((230, 190, 200), (190, 210, 230)))
    assert not same_picture(Image.fromarray(pink), Image.fromarray(blue))
    assert not same_picture(scene(0), noisy(scene(0), 0, 0, gain=0.5))


def test_a_long_burst_is_one_group_and_a_pan_does_not_chain():
    burst = [noisy(scene(0), n, 1, gain=1 + 0.1 * (n >= 15)) for n in range(30)]
    assert duplicates(burst) == [list(range(30))]
    assert duplicates(pan(0, 12)) == []


def test_white_shapes_on_a_transparent_ground_are_told_apart():
    clear = Image.new("RGBA", (64, 64))
    icons = [with_part(clear, *place, "white") for place in ((4, 4, 30), (20, 9, 12), (4, 4, 30))]
    assert duplicates([*icons, Image.new("RGB", (64, 64), "white")]) == [[0, 2]]


@pytest.mark.parametrize("suffix", [".tif", ".gif"])
def test_files_that_share_only_their_first_page_are_no_duplicates(tmp_path, suffix):
    files = [tmp_path / f"{n}{suffix}" for n in range(4)]
    for file, rest in zip(files, ([1], [2], [1], []), strict=True):
        scene(0).save(file, save_all=True, append_images=list(map(scene, rest)))
    assert duplicates(files) == [[0, 2]]
