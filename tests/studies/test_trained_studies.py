"""Every named study, from the command to its verdicts, on tiny nets and with fewer sizes."""

import json

import numpy as np
import pytest

from multiverse_jax import studies
from multiverse_jax.cli.main import main
from multiverse_jax.studies import eigen
from multiverse_jax.studies.catalogue import STUDIES
from tests.sweeps.executors import train_here

SHORTER = {
    "eigen.DEPTHS": {"laptop": (1, 2)},
    "eigen.WIDTHS": {"laptop": (2, 4)},
    "eigen.MATCHED_PAIRS": {"laptop": 1},
    "eigen.INITIALISED_DEPTHS": {"laptop": (2,)},
    "rank.COPIES": {"laptop": (1, 3, 5)},
    "controls.DECAY_FACTORS": (1,),
}
SETTINGS = {
    "data.name": "custom",
    "data.validation_fraction": 0.25,
    "model": {"maps": 4, "layers": 1, "stem_size": 2, "pool_size": 2},
    "train": {"steps": 40, "batch_size": 16, "warmup_steps": 0, "weight_decay": 5e-4},
    "train.convolution": "reference",
}
WITH_A_TARGET = {"data.target_classes": (4, 5), "model.embedding": 8}


@pytest.fixture
def run_studies(tmp_path, monkeypatch, capsys):
    for name, value in SHORTER.items():
        monkeypatch.setattr(f"multiverse_jax.studies.{name}", value)
    train_here(monkeypatch)
    # Six classes, each a pattern of its own under noise, which a few steps are enough to learn.
    random, labels = np.random.default_rng(0), np.arange(6 * 60) % 6
    images = random.integers(0, 200, (6, 4, 4, 3))[labels] + random.integers(0, 56, (360, 4, 4, 3))
    np.savez(tmp_path / "data.npz", x_train=images.astype(np.uint8), y_train=labels)

    def run(names, seeds, settings=()):
        config = SETTINGS | {"data.path": str(tmp_path / "data.npz")} | dict(settings)
        (tmp_path / "config.json").write_text(json.dumps(config))
        words = [f"--config={tmp_path / 'config.json'}", f"--workdir={tmp_path / 'sweep'}"]
        words += [f"--study={','.join(names)}", f"--vary=seed={seeds}", "--json"]
        assert main(["sweep", *words]) == 0
        summary = json.loads(capsys.readouterr().out)
        assert list(summary["trials"]) == ["finished"]
        assert {claim["study"] for claim in summary["claims"]} == set(names)
        page = (tmp_path / "sweep" / "report.html").read_text("utf-8")
        for name in names:
            assert STUDIES[name].title in page
            assert list(tmp_path.glob(f"sweep/figures/{name}-*.png"))
        return summary["claims"]

    return run


def test_the_help_names_every_study():
    assert tuple(STUDIES) == studies.NAMES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "seeds", "settings"),
    [
        pytest.param(list(eigen.STUDIES), "0", {}, id="recursive nets"),
        pytest.param(["tied"], "0,1", {}, id="two seeds"),
        pytest.param(
            [n for n in STUDIES if n not in eigen.STUDIES], "0", WITH_A_TARGET, id="copies"
        ),
    ],
)
def test_every_claim_is_measured_on_nets_that_have_learnt(run_studies, names, seeds, settings):
    for claim in run_studies(names, seeds, settings):
        # Every study but "tied" has both of the short widths, and "maps" has one pair.
        two_widths = claim["unit"] == "width" and claim["study"] != "tied"
        count = len(seeds.split(",")) * (2 if two_widths else 1)
        assert np.isfinite(claim["samples"]).sum() == count, claim
        assert (claim["interval"] is not None) == (count > 1), claim
        assert claim["verdict"] != "withheld", claim


@pytest.mark.slow
def test_nets_that_learn_nothing_get_no_verdict(run_studies):
    claims = run_studies(["tied"], "0", {"train.learning_rate": 1e-9})
    assert {claim["verdict"] for claim in claims} == {"withheld"}
