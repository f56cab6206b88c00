"""Pictures that are related, and pictures that only look alike."""

import io

import numpy as np
from PIL import Image, ImageDraw


def scene(seed, side=64):
    """A smooth background with a few shapes."""
    rng = np.random.default_rng(seed)
    blots = Image.fromarray(rng.integers(40, 200, (5, 5, 3), np.uint8))
    picture = blots.resize((side, side), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(picture)
    for shape in [draw.rectangle, draw.ellipse] * 4:
        corner, size = rng.uniform(0, 0.8 * side, 2), rng.uniform(0.1, 0.3, 2) * side
        shape([*corner, *(corner + size)], fill=tuple(rng.integers(0, 220, 3).tolist()))
    return picture


def noisy(picture, seed, spread=3, gain=1.0):
    levels = np.asarray(picture) * gain
    levels = levels + np.random.default_rng(seed).normal(0, spread, levels.shape)
    return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))


def compressed(picture, quality=80):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def with_part(picture, x, y, size, colour="red"):
    picture = picture.copy()
    ImageDraw.Draw(picture).ellipse((x, y, x + size, y + size), fill=colour)
    return picture


def pan(seed, length):
    """The frames of a camera that moves across a wide scene."""
    strip = np.hstack([scene((seed, n)) for n in range(2 + length // 64)])
    return [noisy(strip[:, n : n + 64], n) for n in range(length)]


def save(folder, pictures):
    for name, picture in pictures.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(folder / name)
    return folder
