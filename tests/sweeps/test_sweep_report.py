import itertools

import pytest

from multiverse_jax.sweeps.report import sweep_sections
from tests.reporting.folders import result, sweep_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def shape(maps, layers=1, seed=0):
    return {"model.maps": maps, "model.layers": layers, "seed": seed}


def sections_of(path, trials):
    return sweep_sections(sweep_of(path, trials).trials())


def columns(section):
    table = section.tables[0]
    return dict(zip(table.header, zip(*table.rows, strict=True), strict=True))


def panels(sections):
    return {p.name: p.figure.axes[0] for section in sections for p in section.pictures}


def lines(axes):
    return {bars.get_label(): bars[0].get_xydata().tolist() for bars in axes.containers}


def test_the_answer_comes_first_and_follows_mean_validation_error_alone(tmp_path):
    trials = [
        (shape(4, 1), result(100, validation=0.30, test=0.01)),
        (shape(4, 2), result(100, validation=0.20, test=0.40)),
        # The best seed and the best test error of all, but a worse mean than a smaller shape's.
        (shape(8, 1, seed=0), result(200, validation=0.01, test=0.0)),
        (shape(8, 1, seed=1), result(200, validation=0.45, test=0.0)),
        (shape(16, 1, seed=0), result(400, validation=0.09, test=0.5)),
        (shape(16, 1, seed=1), result(400, validation=0.11, test=0.7)),
        (shape(16, 1, seed=2), "diverged"),
        (shape(32, 1), result(800, validation=0.20)),
        (shape(64, 1), "unfinished"),
    ]
    answer = sections_of(tmp_path, trials)[0]
    assert answer.tables[0].rows == [
        ["100", "4", "2", "True", "20.00%", "40.00%", "1"],
        ["400", "16", "1", "True", "10.00% ± 1.41%", "60.00% ± 14.14%", "2 (+1 diverged)"],
    ]
    assert "10.00%, with 400 parameters: maps=16, layers=1" in answer.text
    assert "1 of 9 trials unfinished" in answer.text


def test_nothing_is_chosen_without_a_validation_split(tmp_path):
    sections = sections_of(tmp_path, [(shape(m), result(m, validation=None)) for m in (4, 8)])
    assert not sections[0].tables
    assert "no validation split" in sections[0].text
    assert list(lines(panels(sections)["error_by_model_maps"])) == ["Training", "Test"]


def test_each_data_set_has_its_own_answer(tmp_path):
    trials = [
        (shape(maps) | {"data.name": name}, result(maps, error, data=name))
        for name, errors in {"svhn": (0.1, 0.2), "cifar10": (0.4, 0.3)}.items()
        for maps, error in zip((4, 8), errors, strict=True)
    ]
    answers = sections_of(tmp_path, trials)[:2]
    best = {answer.title.split("=")[1]: columns(answer)["maps"] for answer in answers}
    assert best == {"svhn": ("4",), "cifar10": ("4", "8")}


def test_a_field_has_a_line_for_each_setting_of_the_others_with_the_range_of_seeds(tmp_path):
    trials = [
        (shape(maps, layers, seed), result(maps, 0.5, test=(layers + seed) / maps, train=1 / maps))
        for maps, layers, seed in itertools.product((4, 8), (1, 2), (0, 1))
    ]
    axes = panels(sections_of(tmp_path, trials))
    test, train = axes["test_error_by_model_maps"], axes["train_error_by_model_maps"]
    assert lines(test)["layers=2"] == [[4, 2.5 / 4], [8, 2.5 / 8]]
    assert lines(train)["layers=2"] == [[4, 1 / 4], [8, 1 / 8]]
    assert test.containers[1][2][0].get_segments()[0].tolist() == [[4, 2 / 4], [4, 3 / 4]]
    assert not any("seed" in name for name in axes)


def test_too_many_lines_give_way_to_the_best_on_validation(tmp_path):
    trials = [
        (shape(maps, layers), result(maps, validation=1 / layers, test=layers / 16))
        for maps, layers in itertools.product((4, 8), range(1, 11))
    ]
    axes = panels(sections_of(tmp_path, trials))["error_by_model_maps"]
    assert lines(axes)["Test"] == [[4, 10 / 16], [8, 10 / 16]]


def test_trunks_may_have_different_fields(tmp_path):
    trials = [(shape(4, layers), result(layers, 1 / layers)) for layers in (1, 2)]
    trials.append(({"model.name": "small"}, result(9, 0.1)))
    sections = sections_of(tmp_path, trials)
    assert columns(sections[0])["layers"] == ("1", "2", "–")
    ticks = panels(sections)["error_by_model_name"].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["recursive", "small"]


def test_every_trial_is_listed_and_linked_if_it_has_a_report(tmp_path):
    sweep = sweep_of(tmp_path, [(shape(4), "diverged"), (shape(8), "unfinished")])
    (sweep.run_folder("t0").path / "report.html").touch()
    answer, trials = sweep_sections(sweep.trials())
    assert answer.text == "No trial has finished."
    assert columns(trials)["Status"] == ("diverged", "unfinished")
    linked, plain = columns(trials)["Trial"]
    assert (linked.href, plain) == ("trials/t0/report.html", "t1")
    assert sweep_sections([])[-1].text == "There are none."


def test_each_cost_of_deploying_has_its_own_best(tmp_path):
    def costing(validation, file_size, multiply_adds):
        costs = {"file_size": file_size, "working_memory": 64, "multiply_adds": multiply_adds}
        return result(100, validation) | {"costs": costs}

    trials = [
        (shape(4, 1), costing(0.3, 900, 10)),
        (shape(4, 8), costing(0.1, 1000, 80)),
        (shape(8, 1), costing(0.2, 3000, 40)),
        (shape(8, 8), result(100, 0.01)),
    ]
    sections = sections_of(tmp_path, trials)
    (section,) = (s for s in sections if s.title == "Error against the cost of deploying")
    best = {table.header[0]: [row[0] for row in table.rows] for table in section.tables}
    assert best == {
        "Int8 file, bytes": ["900", "1,000"],
        "Working memory, bytes": ["64"],
        "Multiply-adds": ["10", "40", "80"],
    }
    assert "1 setting(s) are left out" in section.text
    assert list(panels([section])) == ["best_by_file_size", "best_by_multiply_adds"]
    points = lines(panels([section])["best_by_multiply_adds"])["Every setting"]
    assert sorted(points) == [[10, 0.3], [40, 0.2], [80, 0.1]]
