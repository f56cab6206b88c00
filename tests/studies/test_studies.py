import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.storage import write_json
from multiverse_jax.studies import eigen
from multiverse_jax.studies.catalogue import LITTWIN_WOLF, STUDIES, findings
from multiverse_jax.studies.claims import NEGATIVE, Claim, is_near_chance, within
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.studies.request import StudyRequest
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.request import StoredTrials
from tests.studies.made_up import eigen_world, littwin_wolf_world, made_up_sweep

pytestmark = pytest.mark.usefixtures("blank_figures")

PAPERS = [
    pytest.param("svhn_tied:small", eigen.STUDIES, eigen_world, id="eigen"),
    pytest.param("cifar100_multiverse:small", LITTWIN_WOLF, littwin_wolf_world, id="l&w"),
]


def claims_in(folder):
    return [claim for finding in findings(folder) for claim in finding.claims]


def test_the_interval_is_students():
    half = 4.302653 / np.sqrt(3)
    assert Claim("", "", [1, 2, 3], NEGATIVE).interval == pytest.approx((2 - half, 2 + half))


@pytest.mark.parametrize(
    ("samples", "verdict"),
    [
        ([0.1, 0.2, 0.0], "supported"),
        ([3.0, 3.1, 3.2], "contradicted"),
        ([-3.0, 0.0, 3.0], "not resolved"),
        ([0.0], "not resolved"),
        ([], "not resolved"),
    ],
)
def test_no_difference_is_supported_only_by_a_narrow_interval(samples, verdict):
    assert Claim("", "", samples, within(1)).verdict == verdict


@pytest.mark.parametrize(("base", "studies", "world"), PAPERS)
@pytest.mark.parametrize(("sign", "verdict"), [(1, "supported"), (-1, "contradicted")])
def test_verdicts_follow_the_results(tmp_path, base, studies, world, sign, verdict):
    claims = claims_in(made_up_sweep(tmp_path, base, studies, world, sign))
    assert len(claims) >= 9
    assert {claim.statement: claim.verdict for claim in claims if claim.verdict != verdict} == {}


@pytest.mark.parametrize(("base", "deepest"), [("cifar10_tied", 4), ("svhn_tied", 8)])
def test_the_rise_that_the_paper_reports_on_cifar_is_not_held_against_it(tmp_path, base, deepest):
    errors = {1: 0.3, 2: 0.29, 4: 0.28, 8: 0.4}

    def world(config, sign):
        error = errors[config.model.layers]
        return eigen_world(config, sign) | {"test_error": error, "train_error": error}

    def slope(deepest):
        points = [(np.log2(n), 100 * error) for n, error in errors.items() if n <= deepest]
        return np.polyfit(*zip(*points, strict=True), 1)[0]

    claims = claims_in(made_up_sweep(tmp_path, base, ["layers"], world, sign=1, seeds=1))
    found = [np.mean(claim.samples) for claim in claims]
    assert found == pytest.approx([slope(deepest), slope(8), slope(deepest)], abs=0.3)
    assert ("up to L = 4" in claims[0].quantity) == (deepest == 4)


def test_noise_resolves_nothing(tmp_path):
    folder = made_up_sweep(tmp_path, "svhn_tied:small", ["layers"], eigen_world, sign=0)
    assert {claim.verdict for claim in claims_in(folder)} == {"not resolved"}


@pytest.mark.parametrize("error", np.linspace(0.1, 0.9, 5))
def test_equal_errors_resolve_nothing(tmp_path, error):
    folder = made_up_sweep(tmp_path, "svhn_tied:small", ["layers"], eigen_world, sign=0, seeds=2)
    for trial in folder.trials():
        result = {**trial.result, "train_error": error, "test_error": error}
        write_json(trial.folder.result_file, result)
    assert {claim.verdict for claim in claims_in(folder)} == {"not resolved"}


def test_a_study_is_repeated_and_labelled_for_a_field_that_its_base_does_not_use(tmp_path):
    request, folder = (
        StudyRequest(StoredTrials(SweepFolder("absent"))),
        SweepFolder(tmp_path / "sweep"),
    )
    varied = {"multiverse.penalty": [0.001, 1.0], "seed": [0]}
    request.add_studies(mv.load_config("digits:small"), ["rank"], "laptop", varied)
    with folder.claim(request.configs, request.studies):
        labels = {finding.label: len(finding.outcomes.trials) for finding in findings(folder)}
    assert labels == {"multiverse.penalty=0.001": 5, "multiverse.penalty=1.0": 5}


def test_a_seed_with_a_missing_trial_is_left_out_but_divergence_counts_against_an_init(tmp_path):
    folder = made_up_sweep(tmp_path, "svhn_tied:small", ["initialisation"], eigen_world, sign=0)
    deep = [trial for trial in folder.trials() if trial.values["model.layers"] == 16]
    for trial in deep:
        if trial.values["model.stack_init"] == "gaussian" and trial.values["seed"] < 2:
            trial.folder.result_file.unlink()
            if trial.values["seed"] == 0:
                write_json(trial.folder.divergence_file, {"message": ""})
    assert claims_in(folder)[0].samples == pytest.approx([60, 0], abs=1)


@pytest.mark.parametrize(("base", "studies", "world"), PAPERS)
def test_the_report_shows_each_study_even_with_trials_missing(tmp_path, base, studies, world):
    folder = made_up_sweep(tmp_path, base, studies, world, sign=-1)
    for trial in folder.trials():
        if trial.values["seed"] == 2:
            trial.folder.result_file.unlink()
    page = write_sweep_report(folder).read_text()
    assert "contradicted" in page
    for name in studies:
        assert STUDIES[name].title in page
        assert list(tmp_path.glob(f"figures/{name}-*.pdf"))


def test_a_renamed_figure_leaves_no_old_copy_and_the_users_files_stay(tmp_path):
    folder = made_up_sweep(tmp_path, "digits", ["tied"], eigen_world, sign=1, seeds=1)
    write_sweep_report(folder)
    (tmp_path / "figures" / "tied-tied-test_error.png").rename(tmp_path / "figures" / "mine.png")
    folder.add({}, {"tied/other": folder.studies()["tied/base"]})
    write_sweep_report(folder)
    assert {file.name for file in tmp_path.glob("figures/*test_error.pdf")} == {
        "tied-base-tied-test_error.pdf",
        "tied-other-tied-test_error.pdf",
    }
    assert not (tmp_path / "figures" / "tied-tied-train_error.png").exists()
    assert (tmp_path / "figures" / "mine.png").exists()


def predict(trial, labels, predictions):
    np.savez(trial.folder.evaluation_file, labels=labels, predictions=predictions)


@pytest.mark.parametrize(
    ("labels", "predictions", "near"),
    [
        ([0] * 95 + [1] * 5, [0] * 100, True),
        ([0] * 95 + [1] * 5, [0] * 85 + [1] * 15, False),
        (range(100), [*range(8), *[0] * 92], True),
        (range(100), [*range(30), *[0] * 70], False),
    ],
)
def test_chance_allows_for_the_number_and_sizes_of_the_classes(tmp_path, labels, predictions, near):
    trial = made_up_sweep(tmp_path, "digits", ["tied"], eigen_world, 1, seeds=1).trials()[0]
    predict(trial, labels, predictions)
    assert is_near_chance(trial) == near


def test_a_net_near_chance_withholds_just_the_verdicts_that_rest_on_it(tmp_path):
    folder = made_up_sweep(tmp_path, "cifar100_multiverse:small", ["rank"], littwin_wolf_world, 1)
    before = claims_in(folder)
    predict(next(t for t in folder.trials() if t.values["multiverse.copies"] == 1), [0, 1], [0, 0])
    verdicts = [claim.verdict for claim in claims_in(folder)]
    assert verdicts == ["withheld", "supported", "withheld", "withheld"]
    assert [claim.samples for claim in claims_in(folder)] == [claim.samples for claim in before]


def test_chance_counts_against_an_init_unless_no_net_learnt(tmp_path):
    folder = made_up_sweep(tmp_path, "svhn_tied:small", ["initialisation"], eigen_world, sign=1)
    for init, verdict in (("gaussian", "supported"), ("identity", "withheld")):
        for trial in folder.trials():
            if trial.values["model.stack_init"] == init:
                predict(trial, [0, 1], [0, 0])
        assert claims_in(folder)[0].verdict == verdict


def test_transfer_tells_undertraining_from_copies_and_judges_on_all_pairs(tmp_path):
    def world(config, sign):
        updates = config.train.epochs / (2 if config.multiverse.at != ("head",) else 1)
        accuracies = {"transfer_all_pairs_accuracy": 0.7 + updates / 100, "transfer_accuracy": 0.9}
        return littwin_wolf_world(config, sign) | accuracies

    folder = made_up_sweep(tmp_path, "cifar100_multiverse:small", ["transfer"], world, sign=1)
    gains = {c.statement.partition(" verifies")[0]: np.mean(c.samples) for c in claims_in(folder)}
    assert gains["k = p = 2"] == pytest.approx(-5, abs=0.3)
    assert gains["k = p = 2 at equal updates"] == pytest.approx(0, abs=0.3)


def test_studies_share_their_trials():
    request, base = StudyRequest(StoredTrials(SweepFolder("absent"))), mv.load_config("digits")
    request.add_studies(base, ["grid", "layers", "parameters"], "laptop", {"seed": [0]})
    assert [len(set(names)) for names in request.studies.values()] == [14, 14, 12]
    assert len(request.configs) == 14


@pytest.mark.parametrize(
    ("flags", "need"),
    [
        (["--study=transfer"], "unseen classes"),
        (["--study=grid", "--config.model.name=small"], "recursive"),
        (["--study=everything"], "one of grid"),
    ],
)
def test_a_study_that_does_not_suit_the_config_is_refused(tmp_path, capsys, flags, need):
    assert main(["sweep", "--config=digits", f"--workdir={tmp_path / 'sweep'}", *flags]) == 2
    assert need in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()
