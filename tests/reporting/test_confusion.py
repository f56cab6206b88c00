import tracemalloc

import numpy as np
from sklearn.metrics import confusion_matrix

from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.mistakes import Confusion, confusion_pictures, confusion_table


def random_confusion(classes, images):
    labels, predictions = np.random.default_rng(0).integers(classes, size=(2, images), dtype="i4")
    return Confusion(labels, predictions, classes)


def test_counts_equal_those_of_the_whole_matrix():
    confusion = random_confusion(30, 2000)
    whole = confusion_matrix(confusion.labels, confusion.predictions)
    np.testing.assert_array_equal(confusion.among([7, 2, 9]), whole[[7, 2, 9]][:, [7, 2, 9]])
    np.testing.assert_array_equal(confusion.in_blocks(5), whole.reshape(6, 5, 6, 5).sum((1, 3)))
    true, said, counts = confusion.mistakes.T
    np.testing.assert_array_equal(counts, whole[true, said])
    assert counts.sum() == whole.sum() - whole.trace()
    assert list(counts) == sorted(counts, reverse=True)


def test_true_classes_are_rows_and_predictions_are_columns():
    names = ["ant", "bee", "unseen"]
    confusion = Confusion(np.array([0, 0, 0, 0, 1]), np.array([1, 1, 1, 0, 1]), 3)
    matrix, bars = (p.figure.axes[0] for p in confusion_pictures(confusion, ClassLabels(names)))
    cells = {text.get_position(): text.get_text() for text in matrix.texts}
    assert cells == {(0, 0): "1", (1, 0): "3", (1, 1): "1"}
    assert (matrix.get_xlabel(), matrix.get_ylabel()) == ("Predicted class", "True class")
    errors = zip(bars.get_yticklabels(), bars.patches, strict=True)
    assert {name.get_text(): bar.get_width() for name, bar in errors} == {"ant": 0.75, "bee": 0}
    assert confusion_table(confusion, names).rows == [("ant", "bee", "3", "75.0%")]


def test_many_classes_take_little_memory_and_the_commonest_mistake_is_named():
    confusion = random_confusion(100_000, 50_000)
    confusion.labels[:9], confusion.predictions[:9] = 99_999, 70_000
    names = ClassLabels([f"c{i}" for i in range(100_000)])
    confusion_pictures(random_confusion(20, 20), names)  # So that imports are not counted.
    tracemalloc.start()
    try:
        overview, detail = confusion_pictures(confusion, names)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert overview.figure.axes[0].images[0].get_array().shape == (128, 128)
    labels = [label.get_text() for label in detail.figure.axes[0].get_yticklabels()]
    assert labels[:2] == ["c99999", "c70000"]
    assert len(labels) <= 12


def test_many_classes_without_a_mistake_have_only_the_overview():
    confusion = Confusion(np.arange(20), np.arange(20), 20)
    pictures = confusion_pictures(confusion, ClassLabels(list(map(str, range(20)))))
    assert [picture.name for picture in pictures] == ["confusion"]
