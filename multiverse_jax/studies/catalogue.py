"""The named studies, and what they have found in a sweep folder."""

import dataclasses
from collections.abc import Sequence

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.errors import UserError
from multiverse_jax.inference.assessment import WIDEST_ANALYSED_EMBEDDING
from multiverse_jax.studies import eigen, follow_ups, littwin_wolf
from multiverse_jax.studies.claims import Claim
from multiverse_jax.studies.study import Outcomes
from multiverse_jax.sweeps import SweepFolder, Trial, varied_fields

STUDIES = eigen.STUDIES | littwin_wolf.STUDIES | follow_ups.STUDIES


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
    """Refuses a config whose runs would lack a figure that the study reads."""
    data, widest, eigens = config.data, WIDEST_ANALYSED_EMBEDDING, list(eigen.STUDIES)
    spectral = [*littwin_wolf.STUDIES, "controls", "leads"]
    unseen = "unseen classes (--config.data.target_classes or --config.data.target_path)"
    # The studies that have a need, whether it is met, and its name.
    needs = (
        (eigens, config.model.name == "recursive", "--config.model.name=recursive"),
        (
            [*eigens, "leads", "noise"],
            not config.finetune.model,
            "a config without finetune.model, which fixes the trunk",
        ),
        ([*eigens, "noise"], dataset.test, "a test split (--config.data.test_fraction)"),
        (spectral, dataset.validation, "a validation split (--config.data.validation_fraction)"),
        (spectral, config.model.embedding <= widest, f"model.embedding of at most {widest}"),
        (["transfer", "leads"], dataset.target, unseen),
        (["controls"], data.target_classes or data.target_path, unseen),
    )
    for studies, met, need in needs:
        if name in studies and not met:
            raise UserError(f"The study {name} needs {need}.")


def findings(folder: SweepFolder) -> list[Finding]:
    trials, found = {trial.name: trial for trial in folder.trials()}, []
    members = {key: [trials[name] for name in names] for key, names in folder.studies().items()}
    for key, own in members.items():
        name, _, base = key.partition("/")
        repeats = [each for other, each in members.items() if other.startswith(f"{name}/")]
        label = (_difference(own, repeats) or base) if len(repeats) > 1 else ""
        outcomes = Outcomes(own)
        found.append(Finding(name, base, outcomes, STUDIES[name].claims(outcomes), label))
    return found


def _difference(own: Sequence[Trial], repeats: Sequence[Sequence[Trial]]) -> str:
    """The values that hold throughout one repeat of a study, but not throughout all."""
    values = {field: value for trial in own for field, value in trial.values.items()}
    inside = varied_fields(own)
    across = varied_fields([trial for repeat in repeats for trial in repeat])
    return ", ".join(f"{f}={values[f]}" for f in across if f in values and f not in inside)
