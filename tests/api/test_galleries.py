import contextlib
import dataclasses
import json
import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.data import images as decoder
from multiverse_jax.evaluation.retrieval import retrieval
from multiverse_jax.inference import embedding_cache, searching
from multiverse_jax.inference.embedding_file import origin_of
from tests.tiny import tiny_arrays

ARRAYS = tiny_arrays(seed=4)
IMAGES, NAMES = ARRAYS["x_test"], ARRAYS["class_names"][ARRAYS["y_test"]]
FILES = [f"set/train/{name}/{number:02}.png" for number, name in enumerate(NAMES)]


@pytest.fixture(scope="module")
def model(tiny_run):
    return mv.load(tiny_run.folder.path)


@pytest.fixture(autouse=True)
def gallery(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, image in zip(FILES, IMAGES, strict=True):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)


def everything(model, gallery="set"):
    return {row["path"]: row["cosine"] for row in mv.search(model, IMAGES[:1], gallery, top=99)}


@pytest.mark.parametrize("settled", [True, False])
def test_only_new_pictures_are_decoded(model, monkeypatch, settled):
    opened, decode = [], decoder.decode_image
    monkeypatch.setattr(decoder, "decode_image", lambda f, *g: opened.append(f) or decode(f, *g))
    monkeypatch.setattr(embedding_cache, "CLOCK_TICK_NS", -(10**9) if settled else 10**12)
    first = everything(model)
    assert sorted(opened) == FILES
    opened.clear()
    assert everything(model) == everything(mv.enroll(model, IMAGES, NAMES)) == first
    assert opened == []

    Path(FILES[1]).rename("set/moved.png")
    Path(FILES[2]).unlink()
    Image.fromarray(IMAGES[9, ::-1]).resize((9, 9)).save(FILES[3])
    Image.fromarray(255 - IMAGES[0]).save("set/new.png")
    changed = everything(model)
    assert sorted(opened) == ["set/new.png", FILES[3]]
    assert changed == pytest.approx(everything(model, list(changed)), abs=1e-5)
    assert len(changed) == len(FILES)
    assert everything(model.with_layers(1)) != changed


def test_a_cache_that_is_damaged_stale_or_unwritable_changes_no_result(model, monkeypatch):
    expected = pytest.approx(everything(model), abs=1e-5)
    (store,) = Path("cache/embeddings").iterdir()
    store.write_bytes(store.read_bytes()[:-5000])
    assert everything(model) == everything(model) == expected
    monkeypatch.setenv("MULTIVERSE_JAX_CACHE", FILES[0])
    assert everything(model) == expected

    monkeypatch.setenv("MULTIVERSE_JAX_CACHE", "cache")
    for name in ("bee", "cat", "dog", "eel"):
        shutil.rmtree(f"set/train/{name}")
    Path("set/bad.png").write_text("no")
    with pytest.raises(mv.UnreadableError) as raised:
        mv.search(model, IMAGES[:1], "set", top=99)
    assert len(raised.value.result) == 7
    with contextlib.closing(sqlite3.connect(store)) as database:
        ((entries,),) = database.execute("SELECT count(*) FROM entries")
    assert 7 <= entries <= 2 * 7 + 1  # A file that has settled has a stamp too.


def test_embeds_file_is_searched_only_by_its_own_model(model, caplog):
    mv.embed(model, "set", output="new.npz")
    np.savez_compressed("old.npz", **np.load("new.npz"))
    for file in ("new.npz", "old.npz"):
        assert everything(model, file) == pytest.approx(everything(model), abs=1e-5)
        with pytest.raises(mv.UserError, match="another model"):
            everything(model.with_layers(1), file)
    with pytest.raises(mv.UserError, match="another model"):
        mv.search(model, IMAGES, "new.npz", copies=0)
    shutil.rmtree("set")
    assert len(everything(model, "old.npz")) == len(FILES)
    assert "does not name its model" in caplog.text
    np.savez("other.npz", x=IMAGES)
    Path("cut.npz").write_bytes(Path("new.npz").read_bytes()[:-99])
    for file in ("other.npz", "cut.npz"):
        with pytest.raises(mv.UserError, match="is damaged, or is not"):
            everything(model, file)


def test_embeds_file_outlives_a_new_setting_and_notices_a_changed_one(model, monkeypatch, caplog):
    mv.embed(model, IMAGES, output="all.npz")
    cropped = dataclasses.replace(model.preprocessing, crop=0.5)
    with pytest.raises(mv.UserError, match="another model"):
        everything(dataclasses.replace(model, preprocessing=cropped), "all.npz")
    monkeypatch.setattr(searching, "origin_of", lambda *given: origin_of(*given) | {"new": "1"})
    assert len(everything(model, "all.npz")) == len(IMAGES)
    assert "does not name its model" not in caplog.text


def test_matches_have_classes_and_a_sheet_and_leave_out_the_query(tiny_run, model):
    query = Path(FILES[8]).absolute()
    plain = mv.search(model, query, "set", top=4)
    rows = mv.search(model, query, "set", top=3, classes=True, exclude_self=True)
    assert [row["path"] for row in plain] == [FILES[8], *(row["path"] for row in rows)]
    assert [(r["rank"], r["class"]) for r in rows] == [
        (rank, Path(row["path"]).parent.name) for rank, row in enumerate(rows, 1)
    ]
    assert all(r["query"] != r["path"] for r in mv.search(model, IMAGES, IMAGES, exclude_self=True))

    Path("t.csv").write_text(f"path,label\n{FILES[8]},$x\n{FILES[9]},y\n")
    words = ["search", str(tiny_run.folder.path), FILES[8], "--gallery=t.csv", "--classes"]
    assert main([*words, "--sheet=s.png", "--output=o.csv"]) == 0
    assert Path("o.csv").read_text("utf-8-sig").splitlines()[1].endswith('1.0,"$x"')
    assert Image.open("s.png").width > 300
    assert main([*words, f"--sheet={FILES[0]}"]) == 2


def test_duplicates_are_grouped_and_marked(tiny_run, model, capsys):
    for output in (["--json"], ["--output=d.csv"], ["--output=d.csv"]):
        assert main(["duplicates", str(tiny_run.folder.path), "set", *output]) == 0
    assert capsys.readouterr().out.startswith("[]")
    assert Path("d.csv").read_text("utf-8-sig").startswith("group,path,")

    Path("set/test/ant").mkdir(parents=True)
    Image.fromarray(IMAGES[0] + 3).save("set/test/ant/brighter.png")
    shutil.copy(FILES[7], "set/train/cat/copy.png")
    assert [tuple(row.values()) for row in mv.duplicates(model, "set")] == [
        (1, "set/test/ant/brighter.png", "ant", "test", False, True),
        (1, FILES[0], "ant", "train", False, True),
        (2, FILES[7], "bee", "train", True, False),
        (2, "set/train/cat/copy.png", "cat", "train", True, False),
    ]
    assert len(mv.duplicates(model, "set", likeness=0)) > 4
    assert mv.duplicates(model, IMAGES[:1]) == []
    assert len(mv.duplicates(model, np.zeros((30, 8, 8, 3), np.uint8))) == 30


def test_a_file_is_its_own_duplicate_only_if_a_table_gives_it_two_classes(tiny_run, model, capsys):
    assert mv.duplicates(model, ["set", Path("set/train/ant").absolute()]) == []
    rows = [f"{FILES[0]},a,x", f"{FILES[0]},b,y", f"{FILES[9]},b,y", f"{FILES[9]},b,y"]
    Path("t.csv").write_text("\n".join(["path,p,q", *rows]))
    words = "t.csv", "--config.data.label_column=q", "--json"
    assert main(["duplicates", str(tiny_run.folder.path), *words]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(row["class"], row["crosses_classes"]) for row in found] == [("x", True), ("y", True)]


def test_a_link_is_no_duplicate_and_data_without_splits_gets_no_all_clear(model, caplog):
    Path("set/train/ant/0-link.png").symlink_to("00.png")
    Path("set/train/alias").symlink_to("bee")
    assert mv.duplicates(model, "set/train") == []
    mv.embed(model, "set/train", output="all.npz")
    shutil.copy(FILES[0], "set/train/ant/copy.png")
    with caplog.at_level("INFO"):
        found = mv.duplicates(model, "set/train")
        assert mv.duplicates(model, "all.npz") == []
    assert [row["path"] for row in found] == [FILES[0], "set/train/ant/copy.png"]
    assert "no splits yet" in caplog.text
    assert "across splits" not in caplog.text


@pytest.mark.parametrize("marked", [True, False])
def test_embeds_file_follows_files_that_have_changed_or_gone(model, caplog, marked):
    mv.embed(model, "set", output="all.npz")
    if not marked:
        np.savez("all.npz", **dict(np.load("all.npz")))
    os.utime(FILES[4], (0, 0))
    assert everything(model, "all.npz") == pytest.approx(everything(model), abs=1e-5)
    assert "all.npz have" not in caplog.text
    Path(FILES[0]).unlink()
    Image.fromarray(IMAGES[0]).save(FILES[20])
    assert everything(model, "all.npz") == pytest.approx(everything(model), abs=1e-5)
    assert f"gone, and are left out: {FILES[0]}" in caplog.text
    assert f"changed, and are read again: {FILES[20]}" in caplog.text


def test_stored_paths_that_lead_nowhere_get_a_warning(model, monkeypatch, caplog):
    mv.embed(model, "set", output="all.npz")
    mv.search(model, FILES[0], "all.npz", exclude_self=True)
    assert "not at the paths" not in caplog.text
    monkeypatch.chdir("set")
    mv.search(model, f"../{FILES[0]}", "../all.npz", exclude_self=True)
    assert "not at the paths" in caplog.text


def test_a_trained_class_is_recognised_inside_its_own_folder(model):
    shutil.rmtree("set/train/eel")
    nested = dataclasses.replace(model, class_names=("train/ant", "other/bee", "other/cat"))
    with pytest.raises(mv.UserError, match=r"were trained on \(ant\)"):
        mv.verify(nested, data="set/train")


def test_verify_and_a_run_give_the_fields_measures(model):
    labels = [f"new {name}" for name in NAMES]
    data = {"x_test": IMAGES, "y_test": labels}
    figures = mv.verify(model, data=data, ways=3, shots=2)
    assert figures.items() >= retrieval(model.embed(IMAGES), labels)._asdict().items()
    assert (figures["ways"], figures["shots"], figures["identification_classes"]) == (3, 2, 2)
    assert model.result["transfer_ways"] == 2
    assert "Nearest images" in (model.folder / "report.html").read_text()
    with pytest.raises(mv.UserError, match="fewer ways"):
        mv.verify(model, data=data, ways=6)
