import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.evaluation.spectra import fisher_spectrum
from multiverse_jax.storage import write_json
from multiverse_jax.studies.catalogue import findings
from multiverse_jax.studies.rank import discriminative_directions, measure_fisher
from tests.studies.made_up import littwin_wolf_world, made_up_sweep

CLASSES, IMAGES = 20, 1000
LABELS = np.arange(IMAGES) % CLASSES


def directions(rows):
    return discriminative_directions(fisher_spectrum(rows, LABELS), IMAGES, CLASSES)


def test_the_count_is_the_adjusted_r_squared_of_the_contrasts_between_classes():
    random = np.random.default_rng(0)
    rows = random.normal(size=(CLASSES, 6))[LABELS] + random.normal(size=(IMAGES, 6))
    indicators = np.eye(CLASSES)[LABELS, 1:]
    contrasts = np.linalg.qr(indicators - indicators.mean(axis=0)).Q
    residuals = np.linalg.lstsq(rows - rows.mean(axis=0), contrasts)[1]
    assert directions(rows) == pytest.approx(np.sum(1 - residuals * (IMAGES - 1) / (IMAGES - 7)))


@pytest.mark.parametrize("noise_directions", [0, 200])
def test_directions_of_noise_do_not_count(noise_directions):
    random = np.random.default_rng(0)
    rows = random.normal(size=(IMAGES, 3 + noise_directions))
    rows[:, :3] += 100 * random.normal(size=(CLASSES, 3))[LABELS]
    # Unadjusted, the noise would add 3.2.
    assert directions(rows) == pytest.approx(3, abs=0.2)


def test_too_few_images_give_no_count_and_a_dead_embedding_gives_0():
    scores = fisher_spectrum(np.random.default_rng(0).normal(size=(40, 30)), LABELS[:40])
    assert discriminative_directions(scores, 40, CLASSES) is None
    assert directions(np.zeros((IMAGES, 4))) == 0


def test_the_probe_finds_the_spectrum_that_the_run_kept(tiny_run):
    dataset = load_dataset(mv.load_config(tiny_run.config_file).data)
    found = measure_fisher(mv.load(tiny_run.folder.path), dataset)
    with np.load(tiny_run.folder.evaluation_file) as saved:
        np.testing.assert_allclose(found["spectrum"], saved["fisher_spectrum"], rtol=1e-3)


@pytest.mark.parametrize("lack", [{}, {"fisher": {"spectrum": [1.0], "directions": None}}])
def test_a_seed_counts_once_every_k_is_measured(tmp_path, lack):
    folder = made_up_sweep(tmp_path, "cifar100_multiverse:small", ["rank"], littwin_wolf_world, 1)
    trial = folder.trials()[0]
    result = {key: value for key, value in trial.result.items() if key != "fisher"}
    write_json(trial.folder.result_file, result | lack)
    expected = np.mean(np.log([3, 5, 10, 15]))
    assert findings(folder)[0].claims[-1].samples == pytest.approx([expected, expected])
