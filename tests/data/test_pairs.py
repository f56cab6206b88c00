import numpy as np
import pytest

from multiverse_jax.data.dataset import Lineage
from multiverse_jax.data.loading import load_target
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.target import read_pairs
from multiverse_jax.errors import UserError
from tests.data import samples

BODY = "Ann\t1\t2\nAnn\t1\tBo\t2\nBo\t1\t3\nBo\t3\tAnn\t2\n"
OFFICIAL = "2\t1\n" + BODY
CSV = "name,imagenum1,imagenum2,\nAnn,1,2,\nAnn,1,Bo,2\nBo,1,3,\nBo,3,Ann,2\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "pairs.txt").write_bytes(text.encode())
        pairs = str(tmp_path / "pairs.txt")
        return load_target(
            tmp_path / "set", pairs, Geometry(8, 8, 3), samples.data_config(), Lineage()
        )

    load.images = samples.write_folder(tmp_path / "set" / "lfw", ["Al", "Ann", "Bo"], each=3)
    return load


@pytest.mark.parametrize(
    "text",
    [
        OFFICIAL,
        "\ufeff" + OFFICIAL.replace("\n", "\r\n"),
        OFFICIAL.replace("\n", "\r"),
        OFFICIAL.replace("\t", "  ") + "\n\n",
        CSV,
        "Pairs of 2024\n" + CSV.replace(",2\n", ",2.0\n"),
        CSV.replace(",", ";").replace("Ann", '"Ann"'),
    ],
)
def test_every_spelling_gives_the_same_pairs(load, text):
    target = load(text)
    assert (target.class_names, len(target.images)) == (("Ann", "Bo"), 5)
    np.testing.assert_array_equal(target.images[target.pairs.first], load.images[[3, 3, 6, 8]])
    np.testing.assert_array_equal(target.images[target.pairs.second], load.images[[4, 7, 8, 4]])
    assert target.pairs.same.tolist() == [True, False, True, False]
    assert target.pairs.folds.tolist() == [0, 0, 1, 1]


def test_development_files_get_ten_balanced_folds(tmp_path):
    (tmp_path / "dev.txt").write_text("20\n" + "A 1 2\n" * 20 + "A 1 B 1\n" * 20)
    assert read_pairs(tmp_path / "dev.txt")[1].tolist() == np.repeat(range(10), 2).tolist() * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n" + BODY, "promises 3"),
        (OFFICIAL.replace("Bo\t1\t3", "Bo\t1\t9"), r"Line 4 .* Bo/Bo_0009\.jpg"),
        (OFFICIAL.replace("Bo\t1\t3", "Bo\t1"), "Line 4"),
        ("Ann 1 x\n" + BODY, "Line 1"),
        ("A\tnn,1,2,\n" + BODY, "Line 1"),
        ("", "no pairs"),
    ],
)
def test_bad_files(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)
