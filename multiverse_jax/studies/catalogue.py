"""The named studies, and what they have found in a sweep folder."""

import dataclasses
from collections.abc import Sequence

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.errors import UserError
from multiverse_jax.studies import controls, eigen, leads, noise, rank, transfer
from multiverse_jax.studies.claims import Claim, judged
from multiverse_jax.sweeps.folder import SweepFolder, Trial, varied_fields
from multiverse_jax.sweeps.pooling import Outcomes

# The most informative first, since a sweep may be cut short.
LITTWIN_WOLF = {"transfer": transfer.STUDY} | rank.STUDIES
FOLLOW_UPS = {"controls": controls.STUDY, "leads": leads.STUDY, "noise": noise.STUDY}
STUDIES = eigen.STUDIES | LITTWIN_WOLF | FOLLOW_UPS


@dataclasses.dataclass(frozen=True)
class Finding:
    """One study on one base config, which `base` names.

    Attributes:
        label: What tells it from other findings of the same study; empty if there are none.
    """

    name: str
    base: str
    outcomes: Outcomes
    claims: list[Claim]
    label: str


def check_suits(name: str, config: ConfigDict, dataset: Dataset) -> None:
    for need in STUDIES[name].needs:
        if not need.is_met(config, dataset):
            raise UserError(f"The study {name} needs {need.name}.")


def findings(folder: SweepFolder) -> list[Finding]:
    trials, found = {trial.name: trial for trial in folder.trials()}, []
    members = {key: [trials[name] for name in names] for key, names in folder.studies().items()}
    for key, own in members.items():
        name, _, base = key.partition("/")
        repeats = [each for other, each in members.items() if other.startswith(f"{name}/")]
        label = ""
        if len(repeats) > 1:
            label = _difference(own, repeats) or _ranges(own, repeats) or base
        outcomes = Outcomes(own)
        found.append(Finding(name, base, outcomes, judged(STUDIES[name].claims, outcomes), label))
    return found


def _difference(own: Sequence[Trial], repeats: Sequence[Sequence[Trial]]) -> str:
    """The values that hold throughout one repeat of a study, but not throughout all."""
    values = {field: value for trial in own for field, value in trial.values.items()}
    inside = varied_fields(own)
    across = varied_fields([trial for repeat in repeats for trial in repeat])
    return ", ".join(f"{f}={values[f]}" for f in across if f in values and f not in inside)


def _ranges(own: Sequence[Trial], repeats: Sequence[Sequence[Trial]]) -> str:
    """The fields that the study varies, and that start from another value in some repeat."""
    lowest = {
        field: Outcomes(own).levels(field)[0]
        for field in varied_fields(own)
        if field != "seed"
        and all(field in trial.values for repeat in repeats for trial in repeat)
        and type(own[0].values[field]) in (int, float)
    }
    return ", ".join(
        f"{field} from {value:g}"
        for field, value in lowest.items()
        if any(Outcomes(repeat).levels(field)[0] != value for repeat in repeats)
    )
