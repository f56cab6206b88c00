"""Tables IV and V: does the multiverse verify unseen classes better?"""

from ml_collections import ConfigDict

from multiverse_jax.models import TRUNKS
from multiverse_jax.models.trunk import ABOVE_TRUNK
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies.claims import POSITIVE, Claim, within
from multiverse_jax.studies.copies import K, with_copies
from multiverse_jax.sweeps.curves import SEEDS_NOTE, draw_curve
from multiverse_jax.sweeps.folder import Overrides
from multiverse_jax.sweeps.pooling import Outcomes, mean_and_range, points_gained

# The rows have different k, so k identifies them.
ROWS = {1: "Conventional", 3: "k = 3", 5: "k = 5", 2: "k = p = 2"}
# Validation error and transfer accuracy, by k.
TABLE_IV = {1: "0.342, 0.785", 3: "0.344, 0.805", 5: "0.343, 0.812", 2: "0.345, 0.815"}
TABLE_V = {1: "0.080, 0.963", 3: "0.083, 0.970", 5: "0.084, 0.972", 2: "0.084, 0.971"}
HARDLY_AFFECTED_POINTS = 1


def rows(base: ConfigDict, scale: str) -> list[Overrides]:
    # A trunk that is already trained cannot take copies, which leaves Eq. 17's top two layers.
    last = TRUNKS[base.model.name].layer_names[-1]
    hidden = ABOVE_TRUNK if base.finetune.model else (last, "embedding")
    one, three, five = (with_copies(base, copies) for copies in (1, 3, 5))
    # The rows with the paper's largest gains come first.
    return [one, five, {**with_copies(base, 2), "multiverse.at": hidden}, three]


def _gain(outcomes: Outcomes, copies: int, name: str) -> list[float]:
    """For each seed, the points by which a row exceeds the conventional network."""
    row, conventional = (outcomes.where({K: k}).by_seed() for k in (copies, 1))
    return points_gained(row, conventional, name)


def claims(outcomes: Outcomes) -> list[Claim]:
    found = []
    for copies, row in list(ROWS.items())[1:]:
        found += [
            Claim(
                f"{row} verifies unseen classes better than a conventional network.",
                "Points of transfer accuracy gained",
                _gain(outcomes, copies, "transfer_accuracy"),
                POSITIVE,
            ),
            Claim(
                f"{row} hardly affects the error on the source classes.",
                "Points of validation error added",
                _gain(outcomes, copies, "validation_error"),
                within(HARDLY_AFFECTED_POINTS),
            ),
        ]
    return found


def tables(outcomes: Outcomes) -> list[Table]:
    values, by_copies = outcomes.trials[0].values, outcomes.split(K)
    paper = (
        TABLE_IV if values["data.name"] == "cifar100" else TABLE_V if values["data.pairs"] else {}
    )
    names = "validation_error", "transfer_accuracy"
    body = [
        (
            row,
            *(mean_and_range(by_copies[k].figures(n), ".3f") for n in names),
            paper.get(k, MISSING),
        )
        for k, row in ROWS.items()
        if k in by_copies
    ]
    return [Table(("Network", "Validation error", "Transfer accuracy", "Both in the paper"), body)]


def pictures(outcomes: Outcomes) -> list[Picture]:
    figure, axes = figures.new_figure("Network", "Transfer accuracy")
    by_copies = outcomes.split(K)
    points = {row: by_copies[k] for k, row in ROWS.items() if k in by_copies}
    draw_curve(axes, points, "transfer_accuracy", **figures.series(0, linestyle="none"))
    figures.percent_axis(axes.yaxis)
    axes.margins(x=0.2)
    return [Picture("accuracy", figure, f"Cosine verification on the target. {SEEDS_NOTE}")]
