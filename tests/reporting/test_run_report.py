import itertools
import json

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.reporting import curves, embedding, figures, galleries
from multiverse_jax.reporting.run_report import run_page, write_run_report
from tests.reporting.folders import AWKWARD_NAMES, copy_of, with_classes

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture
def folder(tiny_run, tmp_path):
    return copy_of(tiny_run.folder, tmp_path / "moved")


def sections_of(folder):
    return {section.title: section for section in run_page(folder)[1]}


def test_a_finished_run_shows_its_results_and_every_figure(folder, tiny_run):
    sections, result = sections_of(folder), tiny_run.result()
    headlines = dict(sections["Summary"].tables[0].rows)
    assert headlines["Test error"].startswith(f"{result['test_error']:.2%} of 21 images (95%")
    assert headlines["Transfer accuracy"].startswith(f"{result['transfer_accuracy']:.2%}")
    axes = {p.name: p.figure.axes[0] for section in sections.values() for p in section.pictures}
    plots = {"error", "loss", "penalty", "cosine", "path_agreement", "confusion"}
    plots |= {"spectrum", "fisher_spectrum", "scores", "roc"}
    assert {*plots, "filters"} <= axes.keys()
    assert all(axes[name].get_xlabel() and axes[name].get_ylabel() for name in plots)
    assert list(axes["loss"].lines[0].get_ydata()) == list(tiny_run.losses().values())
    config = sections["Config"].tables[0].rows
    assert ("model.maps", "4", "32") in config
    assert str(tiny_run.data_file.parent) not in str(config)


def test_an_unfinished_run_shows_its_curves_so_far(folder):
    folder.result_file.unlink()
    folder.write_metrics(folder.read_metrics()[:2])
    with folder.metrics_file.open("a") as file:
        file.write('{"step": 9, "ep')
    sections = sections_of(folder)
    assert list(sections) == ["Summary", "Choices", "Learning curves", "Config"]
    assert "unfinished" in sections["Summary"].text
    assert "ends at step 6" in sections["Summary"].text


def test_each_choice_is_shown_as_text_with_its_reason(folder):
    folder.result_file.unlink()
    folder.metrics_file.unlink()
    rows = sections_of(folder)["Choices"].tables[0].rows
    assert ("data.channels", "3", "There are images in colour.") in rows
    assert len(rows) == len(folder.read_choices())

    config = json.loads(folder.config_file.read_text())
    choices = [["data.pixel_range", [0, 4095], "No level in <b>R&D</b> is higher."]]
    folder.config_file.write_text(json.dumps(config | {"choices": choices}))
    page = write_run_report(folder.path).read_text("utf-8")
    assert "<td>(0, 4095)</td><td>No level in &lt;b&gt;R&amp;D&lt;/b&gt; is higher.</td>" in page

    folder.config_file.write_text(json.dumps(config | {"choices": []}))
    assert list(sections_of(folder)) == ["Summary", "Config"]


def test_a_run_without_metrics_says_so_or_says_that_it_diverged(folder):
    folder.result_file.unlink()
    folder.metrics_file.unlink()
    assert "logged nothing yet" in write_run_report(folder.path).read_text("utf-8")
    folder.divergence_file.write_text(json.dumps({"message": "Lower the rate."}))
    assert "diverged. Lower the rate." in write_run_report(folder.path).read_text("utf-8")


def test_a_damaged_file_is_refused_and_a_missing_one_is_left_out(folder):
    folder.evaluation_file.write_bytes(folder.evaluation_file.read_bytes()[:200])
    with pytest.raises(mv.UserError, match=r"evaluation\.npz is damaged"):
        write_run_report(folder.path)
    folder.evaluation_file.unlink()
    sections = sections_of(folder)
    assert "lacks evaluation.npz" in sections["Summary"].text
    assert list(sections) == ["Summary", "Choices", "Learning curves", "First layer", "Config"]


def test_other_folders_and_newer_formats_are_refused(folder, tmp_path):
    with pytest.raises(mv.UserError, match="not a run folder"):
        write_run_report(tmp_path)
    folder.identity_file.write_text('{"format_version": 99}')
    with pytest.raises(mv.UserError, match="Upgrade"):
        write_run_report(folder.path)


def test_awkward_names_stay_distinct_and_do_not_overlap(folder):
    sections = sections_of(with_classes(folder, AWKWARD_NAMES, images_a_class=8))
    matrix, _, mistakes = (picture.figure for picture in sections["Mistakes"].pictures)
    figures.render(matrix)
    labels = matrix.axes[0].get_yticklabels()
    assert len({label.get_text() for label in labels}) == len(AWKWARD_NAMES)
    assert all(label.get_window_extent().x0 > 0 for label in labels)
    boxes = [a.get_window_extent() for a in (*mistakes.axes[0].texts, *mistakes.axes[0].images)]
    assert len(boxes) == 48
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert ("#2", "W" * 200) in sections["Class names"].tables[0].rows


def test_each_mistake_is_shown_with_its_own_classes(folder):
    sections = sections_of(with_classes(folder, "abcde"))
    axes = sections["Mistakes"].pictures[-1].figure.axes[0]
    with np.load(folder.evaluation_file) as arrays:
        for i, row in enumerate(arrays["mistake_rows"]):
            true, said = ("abcde"[arrays[key][row]] for key in ("labels", "predictions"))
            assert axes.texts[i].get_text().startswith(f"True: {true}\nSaid: {said}\n")
            assert (axes.images[i].get_array() == arrays["mistake_images"][i]).all()


def test_a_long_log_is_averaged_and_values_that_are_not_finite_are_dropped():
    records = [{"epoch": i, "loss": i % 2} for i in range(6000)] + [{"epoch": 0, "loss": np.nan}]
    points = curves.curve(records, "loss")
    assert len(points) == curves.MOST_POINTS
    np.testing.assert_array_equal(points[:, 1], 0.5)


def test_a_trunk_s_losses_are_drawn_under_their_own_names():
    names = ["_first", "$x^$", "../up", "W" * 60, "Validation", "last"]
    records = [
        {"step": step, "epoch": step} | {f"loss/{name}": n - step for n, name in enumerate(names)}
        for step in (1, 2)
    ]
    one, two = curves.curve_pictures(records, best_step=2)
    assert (one.name, two.name) == ("trunk_losses_1", "trunk_losses_2")
    axes = one.figure.axes[0]
    assert [list(line.get_ydata()) for line in axes.lines[:5]] == [[n - 1, n - 2] for n in range(5)]
    legend = [text.get_text() for text in axes.get_legend().texts]
    assert legend[:3] + legend[4:] == ["_first", r"\$x^\$", "../up", "Validation", "Kept weights"]
    assert "W" * 60 in one.caption
    assert figures.render(one.figure)["png"]


def test_a_student_s_two_losses_share_no_axis():
    records = [{"step": n, "epoch": n / 2, "loss": 30 - n, "validation_loss": n} for n in (2, 4)]
    pictures = curves.curve_pictures(records, None, student=True, last_taught=3)
    lines = {p.figure.axes[0].get_ylabel(): p.figure.axes[0].lines for p in pictures}
    assert [list(line.get_ydata()) for line in lines["Cross-entropy"]] == [[2, 4]]
    loss, dropped = lines["Distillation loss"]
    assert (list(loss.get_ydata()), dropped.get_xdata()[0]) == ([28, 26], 1.5)


def test_filters_are_averaged_over_copies_and_the_largest_comes_first():
    kernel = np.zeros((2, 1, 1, 3, 200))
    kernel[:, 0, 0, 0, 150] = 1
    kernel[:, 0, 0, 1, 7] = (5, -5)
    picture = galleries.filters_picture(kernel)
    sheet = picture.figure.axes[0].images[0].get_array()
    assert sheet[10, 10].tolist() == [1, 0.5, 0.5]
    assert sheet[10, 40].tolist() == [0.5, 0.5, 0.5]
    assert picture.caption.startswith("128 of the 200 filters")


def test_a_collapsed_embedding_is_still_drawn():
    arrays = {
        "spectrum": np.zeros(4),
        "centred_spectrum": np.zeros(4),
        "fisher_spectrum": np.zeros(0),
    }
    arrays |= {"pair_scores": np.float64([1, 1, 1 - 1e-16, 1]), "pair_same": np.arange(4) < 2}
    result = {"effective_rank": 0, "transfer_threshold": 1.0}
    pictures = embedding.spectrum_pictures(arrays, result)
    pictures += embedding.verification_pictures(arrays, result)
    assert all(figures.render(picture.figure)["png"] for picture in pictures)
