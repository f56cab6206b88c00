"""Tiny data sets in the layouts that users have."""

import io
import pickle
import tarfile

import numpy as np
from PIL import Image

from multiverse_jax.config import make_config
from multiverse_jax.data.loading import load_dataset


def data_config(path="", name="custom", **fields):
    config = make_config({}).data
    config.update(name=name, path=str(path), **fields)
    return config


def pixels(count, shape=(8, 8, 3), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def arrays(classes=4, shape=(8, 8, 3), train=40, test=12):
    return {
        "x_train": pixels(train, shape),
        "y_train": np.arange(train) % classes,
        "x_test": pixels(test, shape, seed=1),
        "y_test": np.arange(test) % classes,
    }


def write_folder(folder, names, each=5, shape=(8, 8, 3), seed=0):
    images = pixels(len(names) * each, shape, seed)
    for row, image in enumerate(images):
        name = names[row // each]
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name / f"{name}_{row % each + 1:04}.png")
    return images


def write_svhn(folder, splits=("train", "test")):
    from scipy.io import savemat

    data = arrays(10, (32, 32, 3), 20, 10)
    data |= {"x_extra": pixels(3, (32, 32, 3), seed=2), "y_extra": np.array([0, 1, 2])}
    folder.mkdir(exist_ok=True)
    for split in splits:
        x, y = data[f"x_{split}"], data[f"y_{split}"]
        content = {"X": np.moveaxis(x, 0, -1), "y": np.where(y == 0, 10, y)[:, None]}
        savemat(folder / f"{split}_32x32.mat", content)
    return data


def cifar_files(classes, pickled=False):
    data = arrays(classes, (32, 32, 3), 2 * classes, classes)
    names = [f"class{number}" for number in range(classes)]
    prefix, suffix = "fine_" if classes == 100 else "", "" if pickled else ".bin"

    def batch(x, y):
        flat = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        if pickled:
            return pickle.dumps({"data": flat, f"{prefix}labels": y.tolist()}, protocol=2)
        coarse = [y // 5] if classes == 100 else []
        return np.column_stack([*coarse, y, flat]).astype(np.uint8).tobytes()

    if classes == 10:
        train, test = [f"data_batch_{n}" for n in range(1, 6)], "test_batch"
        meta = "batches.meta" if pickled else "batches.meta.txt"
    else:
        train, test, meta = ["train"], "test", "meta" if pickled else "fine_label_names.txt"
    parts = (np.split(data[key], len(train)) for key in ("x_train", "y_train"))
    files = {name + suffix: batch(x, y) for name, x, y in zip(train, *parts, strict=True)}
    files[test + suffix] = batch(data["x_test"], data["y_test"])
    text = "\n".join([*names, "", ""]).encode()
    files[meta] = pickle.dumps({f"{prefix}label_names": names}) if pickled else text
    return data, files


def write_archive(path, files):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_images(folder, names, shape=(4, 4, 3)):
    """A different image under each name, in a format whose bytes no library version changes."""
    for name, image in zip(names, pixels(len(names), shape), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name, "PPM")


def load_path(path, **fields):
    return load_dataset(data_config(path, **fields))


def sizes_of(dataset):
    return tuple(len(split or ()) for split in (dataset.train, dataset.validation, dataset.test))
