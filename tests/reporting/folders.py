"""Run and sweep folders with chosen contents, which would take too long to get by training."""

import dataclasses
import json
import shutil

import numpy as np

import multiverse_jax as mv
from multiverse_jax.inference.model import read_model, write_model
from multiverse_jax.runs import RunFolder
from multiverse_jax.sweeps.folder import SweepFolder

AWKWARD_NAMES = (
    "<script>alert(1)</script>",
    "$5 or $\\bad{",
    "W" * 200,
    "golden retriever, number 1, with a red collar",
    "golden retriever, number 2, with a red collar",
    "三毛猫",
    "Кошка & γάτα",
    "قطة",
    "two\nlines\tand \x07",
    "🐈‍⬛",
    "",
    "caf\udce9",
)


def copy_of(folder, path):
    shutil.copytree(folder.path, path, ignore=shutil.ignore_patterns("report.html", "figures"))
    return RunFolder(path)


def with_classes(folder, names, images_a_class=5):
    """Gives a finished run these classes, and predictions of which about a third are wrong."""
    model = dataclasses.replace(read_model(folder.model_file), class_names=tuple(names))
    write_model(model, folder.model_file)
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(names)), images_a_class)
    guesses = random.integers(len(names), size=len(labels))
    predictions = np.where(random.random(len(labels)) < 0.35, guesses, labels)
    rows = random.permutation(np.flatnonzero(predictions != labels))[:24]
    arrays = {
        "labels": labels,
        "predictions": predictions,
        "confidences": random.random(len(labels)),
        "mistake_rows": rows,
        "mistake_images": random.integers(0, 256, (len(rows), 8, 12, 1), np.uint8),
    }
    np.savez(folder.evaluation_file, **arrays)
    return folder


def sweep_of(path, trials):
    """Each trial is its config's overrides and its result, or "diverged" or "unfinished"."""
    sweep = SweepFolder(path)
    configs = {f"t{i}": mv.load_config("digits", fields) for i, (fields, _) in enumerate(trials)}
    with sweep.claim(configs, {}):
        for name, (_, outcome) in zip(configs, trials, strict=True):
            folder = sweep.run_folder(name)
            folder.path.mkdir(parents=True)
            if outcome == "diverged":
                folder.divergence_file.write_text(json.dumps({"message": "The loss is nan."}))
            elif outcome != "unfinished":
                folder.result_file.write_text(json.dumps(outcome))
    return sweep


def result(num_params, validation, test=0.5, train=0.01, data="0123456789abcdef"):
    errors = {"train_error": train, "validation_error": validation, "test_error": test}
    return {"num_params": num_params, "data_digest": data, **errors}
