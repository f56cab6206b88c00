import hashlib
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax import zoo
from multiverse_jax.cli.main import main
from multiverse_jax.config import without_paths
from multiverse_jax.data.survey import Survey
from multiverse_jax.runs import deciding_fields
from multiverse_jax.training.resolve import resolve
from tests.tiny import tiny_arrays

ROOT = Path(__file__).parents[1]
_ROWS, _COLUMNS, _CHANNELS = np.indices((32, 32, 3))
IMAGE = (128 + 100 * np.sin(_ROWS / 3 + _CHANNELS) * np.cos(_COLUMNS / 5)).astype(np.uint8)
# Of each model's first ten classes, on IMAGE.
LOG_PROBABILITIES = {
    "cifar100_embedding": [
        -10.054,
        -16.897,
        -12.221,
        -13.428,
        -23.299,
        -11.829,
        -12.488,
        -21.475,
        -26.198,
        -11.06,
    ],
    "cifar10_compact": [
        -2.987,
        -4.283,
        -5.428,
        -0.947,
        -4.431,
        -3.501,
        -4.159,
        -4.835,
        -2.411,
        -0.946,
    ],
    "cifar10_micro": [
        -8.402,
        -6.808,
        -8.346,
        -0.229,
        -6.097,
        -4.741,
        -5.681,
        -8.223,
        -5.965,
        -1.685,
    ],
    "omniglot_embedding": [
        -22.747,
        -10.228,
        -16.73,
        -22.61,
        -37.791,
        -7.083,
        -17.519,
        -17.411,
        -22.579,
        -7.402,
    ],
    "photos_base": [
        -11.91,
        -15.33,
        -15.276,
        -13.185,
        -15.851,
        -12.125,
        -18.84,
        -12.011,
        -14.244,
        -12.906,
    ],
    "svhn_compact": [-2.594, -3.841, -2.337, -1.953, -2.576, -2.15, -2.479, -4.18, -1.358, -2.149],
}


def test_the_zoo_is_small_and_every_model_is_checked_here():
    assert zoo.cards().keys() == LOG_PROBABILITIES.keys()
    assert sum(zoo.find(name).stat().st_size for name in zoo.cards()) <= 7e6


@pytest.mark.parametrize("name", LOG_PROBABILITIES)
def test_a_model_is_what_its_card_and_its_recipe_say(name):
    card, model = zoo.cards()[name], mv.load(name)
    assert hashlib.sha256(zoo.find(name).read_bytes()).hexdigest() == card["sha256"]
    assert model.num_params == card["parameters"]
    assert model.threshold == pytest.approx(card.get("threshold"), abs=1e-6)
    survey = Survey(np.array([model.preprocessing.image_shape]), model.class_names, 1000)
    # The digest of the model that it matched would take a download.
    recipe = mv.load_config(name, {"match.digest": model.config.match.digest})
    assert deciding_fields(model.config) == deciding_fields(resolve(recipe, survey))
    assert model.config.to_dict() == without_paths(model.config).to_dict()
    found = np.log(model.predict(IMAGE[None])[0, :10])
    np.testing.assert_allclose(found, LOG_PROBABILITIES[name], atol=2e-3)


def test_the_list_shows_which_recipes_have_weights(capsys):
    assert main(["list"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    for name, card in zoo.cards().items():
        assert re.search(rf"yes +{card['test_error']:.2%} +{card['parameters']:,}", lines[name])
    assert "%" not in lines["digits"]
    assert main(["list", "--card=svhn_compact"]) == 0
    assert "non-commercial" in capsys.readouterr().out


def test_the_examples_of_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("digit.jpg", "PNG")
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(code, {"__name__": __name__})
    names = mv.load("svhn_compact").class_names
    assert capsys.readouterr().out.strip() == names[np.argmax(LOG_PROBABILITIES["svhn_compact"])]


def test_the_embedding_gives_a_verdict(tmp_path, capsys):
    Image.fromarray(IMAGE).save(file := str(tmp_path / "image.png"))
    assert mv.load("cifar100_embedding").embed([file]).shape == (1, 32)
    assert main(["verify", "cifar100_embedding", file, file]) == 0
    assert capsys.readouterr().out.startswith("Same")


def test_a_zoo_name_can_be_fine_tuned(tmp_path):
    settings = {"finetune.model": "svhn_compact", "finetune.freeze": True, "train.epochs": 1}
    model = mv.train(
        mv.load_config("custom", settings | {"model.embedding": 0}), tmp_path, tiny_arrays()
    )
    np.testing.assert_allclose(
        model.embed(IMAGE[None]), mv.load("svhn_compact").embed(IMAGE[None]), atol=1e-5
    )


def test_a_folder_with_the_name_of_a_model_is_not_shadowed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("svhn_compact").mkdir()
    with pytest.raises(mv.UserError, match="svhn_compact"):
        mv.load("svhn_compact")
