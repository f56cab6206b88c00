"""Five copies against one, under conditions in which the paper's gain might show."""

from collections.abc import Iterator

from ml_collections import ConfigDict

from multiverse_jax.inference.scoring import WIDEST_ANALYSED_EMBEDDING
from multiverse_jax.reporting.page import Picture, Table
from multiverse_jax.studies.claims import Claim
from multiverse_jax.studies.copies import (
    MEASURES,
    K,
    claim_of_gain,
    gain_text,
    gains_pictures,
    lengthened,
    mean_text,
    measures_in,
    table_caption,
    with_copies,
)
from multiverse_jax.studies.study import SPECTRUM, TARGET, UNTRAINED_TRUNK, Brief, Study
from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pooling import BySeed, Outcomes

_COPIES = (1, 5)
_LONGER, _WIDER = 3, 4
_UNCHANGED = "As configured"
# The field by which a trial shows that it follows a lead.
_LEADS = {
    "finetune.freeze": "Added to a trained trunk",
    "train.epochs": f"Trained {_LONGER} times as long",
    "train.steps": f"Trained {_LONGER} times as long",
    "model.normalize": "Without batch norm",
    "model.embedding": "With a wider embedding",
}


def from_scratch(base: ConfigDict, scale: str) -> list[Overrides]:
    width = _WIDER * with_copies(base, 1)["model.embedding"]
    changes: list[Overrides] = [
        {},
        *([{"model.normalize": False}] if base.model.get("normalize") is True else []),
        {"model.embedding": min(width, WIDEST_ANALYSED_EMBEDDING)},
        lengthened(base, _LONGER),
    ]
    return [{**with_copies(base, k), **change} for change in changes for k in _COPIES]


def on_a_trained_trunk(brief: Brief) -> Iterator[Overrides]:
    """The network of one copy is frozen up to its embedding, and given a new head."""
    trained = brief.look_up(with_copies(brief.config, 1))
    if trained.status == "finished":
        start = {"finetune.model": trained.folder.path, "finetune.freeze": True}
        yield from ({**with_copies(brief.config, k), **start} for k in _COPIES)


def _comparisons(outcomes: Outcomes) -> dict[str, tuple[BySeed, BySeed]]:
    """For each lead, the results with copies and those without."""
    # A lead turns batch norm off, and raises each of the other fields.
    plain = {
        field: outcomes.levels(field)[-1 if field == "model.normalize" else 0]
        for field in _LEADS
        if field in outcomes.trials[0].values
    }

    def lead_of(trial: Trial) -> str:
        return next((_LEADS[f] for f in plain if trial.values[f] != plain[f]), _UNCHANGED)

    found = {}
    for lead in (_UNCHANGED, *_LEADS.values()):
        if trials := [trial for trial in outcomes.trials if lead_of(trial) == lead]:
            one, several = (Outcomes(trials).where({K: k}).by_seed() for k in _COPIES)
            found[lead] = several, one
    return found


def claims(outcomes: Outcomes) -> list[Claim]:
    return [
        claim_of_gain(f"{lead}, k = {_COPIES[1]} verifies better than k = 1.", *pair)
        for lead, pair in _comparisons(outcomes).items()
    ]


def tables(outcomes: Outcomes) -> list[Table]:
    comparisons = _comparisons(outcomes)
    measures = measures_in(row for pair in comparisons.values() for row in pair)
    both = {"validation_error": ".1%", "effective_rank": ".0f", measures[0]: ".2%"}
    header = (
        f"From k = 1 to {_COPIES[1]}",
        "Validation error",
        "Rank",
        "Accuracy",
        *(MEASURES[measure] for measure in measures),
    )
    body = [
        (
            lead,
            *(
                f"{mean_text(one, name, form)} to {mean_text(several, name, form)}"
                for name, form in both.items()
            ),
            *(gain_text(several, one, measure) for measure in measures),
        )
        for lead, (several, one) in comparisons.items()
    ]
    return [Table(header, body, table_caption("k = 1"))]


def pictures(outcomes: Outcomes) -> list[Picture]:
    return gains_pictures(_comparisons(outcomes), "one copy under the same conditions,")


STUDY = Study(
    "Copies under other conditions",
    from_scratch,
    claims,
    pictures,
    tables,
    needs=(UNTRAINED_TRUNK, *SPECTRUM, TARGET),
    sequel=on_a_trained_trunk,
    shows_all=True,
)
