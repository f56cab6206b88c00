import dataclasses
import types

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.data.batches import BatchOrder
from multiverse_jax.training import overtaking
from multiverse_jax.training.overtaking import Standing, on_labels_alone
from tests.tiny import interrupt

PLAIN = {"multiverse.copies": 1, "augment.shift": 0, "train.convolution": "reference"}


@pytest.fixture
def misnumbered(tiny_run):
    teacher = dataclasses.replace(mv.load(tiny_run.folder.path), class_names=("bee", "cat", "ant"))
    return PLAIN | {"distill.teacher": teacher, "distill.label_share": 0.0}


def test_a_teacher_whose_classes_mean_other_things_does_not_teach(new_run, misnumbered):
    result = new_run.train(misnumbered).result
    assert result["teacher_last_step"] == 0
    assert "did not teach" in result["teacher_note"]
    assert result["teacher_validation_error"] > 0.6 > 0.2 > result["validation_error"]


def test_an_overtaken_teacher_is_dropped_and_the_run_resumes_exactly(
    new_run, misnumbered, monkeypatch
):
    standing = Standing("validation", 12, error=1.0, probe_error=1.0, hopeless=False)
    monkeypatch.setattr(overtaking, "standing_of", lambda compiled: standing)
    misnumbered["distill.label_share"] = 0.6
    result = new_run.train(misnumbered).result
    assert result["teacher_last_step"] == 6
    assert result["validation_error"] < 0.2

    stopped = new_run.at(new_run.folder.path.with_name("stopped"))
    interrupt(stopped, 14, misnumbered)
    stopped.train(misnumbered)
    stopped.assert_same_as(new_run)


def test_a_student_must_lead_by_more_than_chance():
    assert Standing("validation", 100, 0.1, 0.5, False).goal == pytest.approx(0.07)
    assert Standing("validation", 100, 0.0, 0.5, False).goal == 0


def test_without_its_teacher_a_student_sees_only_labelled_images():
    run = dataclasses.make_dataclass("Run", ["dataset", "examples", "order"])
    labels = np.array([2, 0, 1, 1])
    dataset = types.SimpleNamespace(train=types.SimpleNamespace(labels=labels))
    alone = on_labels_alone(run(dataset, {"label": np.full((20, 3), 1 / 3)}, BatchOrder(20, 5, 0)))
    rows = np.concatenate([alone.order.rows(step) for step in range(4)])
    assert np.bincount(rows).tolist() == [5] * 4
    np.testing.assert_array_equal(alone.examples["label"][rows], np.eye(3)[labels[rows]])
