import csv
import dataclasses

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.inference import forward
from multiverse_jax.inference.model import write_model
from tests.tiny import tiny_arrays

IMAGES = tiny_arrays(seed=2)["x_test"][:19]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """In three batches, the last of them short."""
    monkeypatch.setattr(forward, "_batch_size", lambda *_: 8)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new" / "deep").mkdir(parents=True)
    names = [f"new/deep/{number:02}.png" for number in range(len(IMAGES))]
    for name, image in zip(names, IMAGES, strict=True):
        Image.fromarray(image).save(name)
    return names


@pytest.fixture
def model(tiny_run):
    return mv.load(tiny_run.folder.path)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_one_bad_file_is_reported_and_the_rest_are_done(tiny_run, model, files, tmp_path, capsys):
    (tmp_path / "new" / "deep" / "09b.jpg").write_text("not an image")
    for command, output in {"predict": "out.csv", "embed": "out.npz"}.items():
        assert main([command, str(tiny_run.folder.path), "new", "no.png", "--output", output]) == 2
        error = capsys.readouterr().err
        assert all(text in error for text in ("09b.jpg", "no.png", "2 file(s)"))

    rows, expected = read_csv(tmp_path / "out.csv"), model.predict(IMAGES)
    assert [row["path"] for row in rows] == files
    assert [row["label"] for row in rows] == [model.class_names[n] for n in expected.argmax(1)]
    np.testing.assert_allclose([float(r["probability"]) for r in rows], expected.max(1), atol=1e-6)
    with np.load("out.npz") as saved:
        assert saved["paths"].tolist() == files
        np.testing.assert_allclose(saved["embeddings"], model.embed(IMAGES), atol=1e-6)
    with pytest.raises(mv.UserError, match=r"no\.png"):
        model.predict([*files, "no.png"])


def test_paths_and_labels_stay_text(model, files, tmp_path):
    names = ('=1+1,"a"', "-2", "@é")
    write_model(dataclasses.replace(model, class_names=names), tmp_path / "m.safetensors")
    (tmp_path / "new").rename("=new")
    assert main(["predict", "m.safetensors", "=new", "--output=out.csv"]) == 0
    rows = read_csv(tmp_path / "out.csv")
    assert [row["path"] for row in rows] == [f"./={file}" for file in files]
    assert {row["label"] for row in rows} <= {f"'{name}" for name in names}


def test_search_ranks_the_whole_gallery_by_cosine(tiny_run, model, files, printed):
    found = printed("search", tiny_run.folder.path, "--gallery=new", "--top=3", files[17], files[2])
    unit = model.embed(IMAGES) / np.linalg.norm(model.embed(IMAGES), axis=1, keepdims=True)
    expected = [
        (files[query], rank, files[match])
        for query in (17, 2)
        for rank, match in enumerate(np.argsort(-unit @ unit[query])[:3], start=1)
    ]
    assert [(row["query"], row["rank"], row["path"]) for row in found] == expected


def test_two_images_are_compared_at_the_saved_threshold(tiny_run, model, files, printed):
    found = printed("verify", tiny_run.folder.model_file, files[0], files[18])
    first, second = model.embed(IMAGES[[0, 18]])
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    threshold = tiny_run.result()["transfer_threshold"]
    expected = {"same": cosine > threshold, "cosine": cosine, "threshold": threshold}
    assert found == pytest.approx(expected, abs=1e-5)
    assert printed("verify", tiny_run.folder.path, "--threshold=-1", *files[::18])["same"] is True
    assert printed("verify", tiny_run.folder.path, "--copies=1", *files[::18])["same"] is None


def test_another_depth_applies_the_same_kernel_again(tiny_run, model, printed, tmp_path):
    run, figure = tiny_run.folder.path, tmp_path / "depth.png"
    rows = printed("depth", run, "--layers=3,2", f"--output={figure}")
    deeper = printed("evaluate", run, "--layers=3")["error"]
    assert [list(row.values()) for row in rows] == [
        [2, tiny_run.result()["test_error"]],
        [3, deeper],
    ]
    assert Image.open(figure).format == "PNG"

    changed = model.with_layers(3)
    assert changed.threshold is None
    assert changed.params is model.params
    assert not np.allclose(changed.embed(IMAGES), model.embed(IMAGES))
    untied = mv.load_config("digits", {"model.tied": False})
    with pytest.raises(mv.UserError, match="Only a tied"):
        dataclasses.replace(model, config=untied).with_layers(3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["predict", "MODEL", "--output", "new/deep/00.png", "new"], "must end in .csv"),
        (["predict", "MODEL", "no.png", "--output=out.csv"], "None of the images"),
        (["predict", "new/deep/00.png", "new"], "not a model file"),
        (["embed", "MODEL", "new", "--output=a.npz", "--copies=probabilities"], "no probabilities"),
        (["verify", "MODEL", "new/deep/00.png"], "two images"),
        (["export", "MODEL", "--output=MODEL"], "the model itself"),
        (["export", "MODEL", "--output=model.pt"], ".onnx"),
    ],
)
def test_mistakes_write_nothing(tiny_run, files, tmp_path, capsys, words, message):
    assert main([word.replace("MODEL", str(tiny_run.folder.model_file)) for word in words]) == 2
    assert message in capsys.readouterr().err
    assert not [path for path in tmp_path.iterdir() if path.is_file()]


def test_a_cut_model_serves_the_other_commands(tiny_run, model, files, printed, capsys):
    cut = ["cut", str(tiny_run.folder.path), "new", "--dimensions=2"]
    assert printed(*cut, "--centred", "--threshold=0.5", "--output=c.safetensors")["images"] == 19
    assert printed("embed", "c.safetensors", "new", "--output=e.npz")["dimensions"] == 2
    found, expected = np.load("e.npz")["embeddings"], mv.cut(model, IMAGES, 2, True).embed(IMAGES)
    np.testing.assert_allclose(abs(found), abs(expected), atol=1e-4)
    assert printed("verify", "c.safetensors", *files[:2])["threshold"] == 0.5
    assert main([*cut, f"--output={tiny_run.folder.model_file}"]) == 2
    assert "the model itself" in capsys.readouterr().err
