"""Littwin and Wolf's Tables IV and V: does the multiverse verify unseen classes better?"""

from ml_collections import ConfigDict

from multiverse_jax.models.names import layer_names
from multiverse_jax.models.trunk import ABOVE_TRUNK
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies.claims import Claim, within
from multiverse_jax.studies.copies import (
    EQUAL_UPDATES_NOTE,
    MEASURES,
    Row,
    claim_of_gain,
    gains_pictures,
    lengthened,
    measures_in,
    with_copies,
)
from multiverse_jax.studies.study import SPECTRUM, TARGET, Study
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pooling import BySeed, Outcomes, mean_and_range, points_gained

CONVENTIONAL = "Conventional"
ROWS = {
    CONVENTIONAL: Row(1),
    "k = 3": Row(3),
    "k = 5": Row(5),
    "k = p = 2": Row(2),
    "k = p = 2 at equal updates": Row(2, equal_updates=True),
}
# Validation error and transfer accuracy, by k.
TABLE_IV = {1: "0.342, 0.785", 3: "0.344, 0.805", 5: "0.343, 0.812", 2: "0.345, 0.815"}
TABLE_V = {1: "0.080, 0.963", 3: "0.083, 0.970", 5: "0.084, 0.972", 2: "0.084, 0.971"}
HARDLY_AFFECTED_POINTS = 1


def rows(base: ConfigDict, scale: str) -> list[Overrides]:
    # A trained trunk and a user's own take no copies, which leaves Eq. 17's top two layers.
    inside = () if base.finetune.model or base.finetune.warm_start else layer_names(base.model.name)
    hidden = (inside[-1], "embedding") if inside else ABOVE_TRUNK
    one, three, five = (with_copies(base, copies) for copies in (1, 3, 5))
    two = {**with_copies(base, 2), "multiverse.at": hidden}
    # The rows with the paper's largest gains come first.
    return [one, five, two, three, {**two, **lengthened(base, 2)}]


def _results(outcomes: Outcomes) -> dict[str, BySeed]:
    return {name: row.among(outcomes).by_seed() for name, row in ROWS.items()}


def claims(outcomes: Outcomes) -> list[Claim]:
    results, found = _results(outcomes), []
    conventional = results.pop(CONVENTIONAL)
    for name, row in results.items():
        found += [
            claim_of_gain(
                f"{name} verifies unseen classes better than a conventional network.",
                row,
                conventional,
            ),
            Claim(
                f"{name} hardly affects the error on the source classes.",
                "Points of validation error added",
                points_gained(row, conventional, "validation_error"),
                within(HARDLY_AFFECTED_POINTS),
            ),
        ]
    return found


def tables(outcomes: Outcomes) -> list[Table]:
    values, results = outcomes.trials[0].values, _results(outcomes)
    paper = (
        TABLE_IV if values["data.name"] == "cifar100" else TABLE_V if values["data.pairs"] else {}
    )
    judged = measures_in(results.values())[0]
    columns = {
        "validation_error": "Validation error",
        **{name: MEASURES[name] for name in ("transfer_accuracy", judged)},
    }
    body = [
        (
            name,
            *(mean_and_range([r[key] for r in row.values()], ".3f") for key in columns),
            MISSING if ROWS[name].equal_updates else paper.get(ROWS[name].copies, MISSING),
        )
        for name, row in results.items()
        if row
    ]
    header = "Network", *columns.values(), "The paper's error and accuracy"
    return [Table(header, body, EQUAL_UPDATES_NOTE)]


def pictures(outcomes: Outcomes) -> list[Picture]:
    results = _results(outcomes)
    conventional = results.pop(CONVENTIONAL)
    comparisons = {name: (row, conventional) for name, row in results.items()}
    return gains_pictures(comparisons, "the conventional network")


STUDY = Study(
    "Transfer to unseen classes (Tables IV and V)",
    rows,
    claims,
    pictures,
    tables,
    needs=(*SPECTRUM, TARGET),
    shows_all=True,
)
