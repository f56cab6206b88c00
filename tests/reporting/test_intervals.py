"""Every interval of an error counts groups of related images."""

import numpy as np
import pytest

from multiverse_jax.cli.printing import show
from multiverse_jax.data.dataset import Split
from multiverse_jax.evaluation.intervals import effective_size, interval
from multiverse_jax.inference.scoring import sizes_of, validation_warning
from multiverse_jax.reporting import mistakes
from multiverse_jax.reporting.summary import headline_table


@pytest.mark.parametrize(("share", "size"), [(0, 12), (7 / 40, 40), (1, 3), (0.3, 6.4)])
def test_the_interval_holds_the_shares_within_1_96_deviations(share, size):
    low, high = interval(share, size)
    assert 0 <= low <= share <= high <= 1
    for end in (low, high):
        deviation = np.sqrt(end * (1 - end) / size)
        assert abs(share - end) == pytest.approx(1.959964 * deviation, abs=1e-6)


@pytest.mark.parametrize("sizes", [[6] * 16, [40, 30] + [1] * 30])
def test_it_covers_the_true_error_when_groups_fail_together(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    errors = (np.random.default_rng(0).random((500, len(sizes))) < 0.3)[:, groups].mean(axis=1)

    def coverage(size):
        ends = np.array([interval(error, size) for error in errors])
        return np.mean((ends[:, 0] <= 0.3) & (ends[:, 1] >= 0.3))

    assert coverage(effective_size(groups)) > 0.9
    assert coverage(len(groups)) < 0.7


def test_train_and_evaluate_print_the_interval_of_the_groups(capsys):
    sizes = sizes_of(Split(np.zeros((60, 1, 1, 1)), np.zeros(60), groups=np.arange(60) // 5))
    told = "0.00% of 60 images in 12 groups (95% interval: 0.0% to 24.2%)"
    result = {f"validation_{key}": value for key, value in (sizes | {"error": 0.0}).items()}
    assert headline_table(result).rows == [("Validation error", told)]
    assert "only 12 group(s)" in validation_warning(result)
    for count in (0, 7):
        figures = sizes | {"error": 0.0, "loss": 0.1, "split": "all", "left_out": count}
        show("evaluate", figures, {}, as_json=False)
        printed = capsys.readouterr().out
        assert told in printed
        assert (f"{count} image(s) that the model has learnt" in printed) == bool(count)


def test_classes_and_reliability_count_their_own_groups():
    labels = np.repeat([0, 1], 60)
    arrays = {"labels": labels, "predictions": labels, "confidences": np.linspace(0.6, 1, 120)}
    arrays["groups"] = np.r_[np.arange(60) // 5, np.arange(100, 160)]
    (table,) = mistakes.classes_section(arrays, "ab", "test").tables
    assert [row[-1] for row in table.rows] == ["0.0% to 24.2%", "0.0% to 6.0%"]
    (picture,) = mistakes.reliability_section(arrays, {}, "test").pictures
    lows = [bar[0, 1] for bar in picture.figure.axes[0].containers[0].lines[2][0].get_segments()]
    np.testing.assert_allclose(lows, [interval(1, size)[0] for size in (4, 4, 4, 20, 20, 20)])
