"""The named studies, and what they have found in a sweep folder."""

import dataclasses

from ml_collections import ConfigDict

from multiverse_jax.data.dataset import Dataset
from multiverse_jax.errors import UserError
from multiverse_jax.inference.assessment import WIDEST_ANALYSED_EMBEDDING
from multiverse_jax.studies import eigen, littwin_wolf
from multiverse_jax.studies.claims import Claim
from multiverse_jax.studies.study import Outcomes
from multiverse_jax.sweeps import SweepFolder

STUDIES = eigen.STUDIES | littwin_wolf.STUDIES


@dataclasses.dataclass(frozen=True)
class Finding:
    """One study on one base config, which `base` names."""

    name: str
    base: str
    outcomes: Outcomes
    claims: list[Claim]


def check_suits(name: str, config: ConfigDict, dataset: Dataset) -> None:
    """Refuses a config whose runs would lack a figure that the study reads."""
    if name in eigen.STUDIES:
        needs = {
            "--config.model.name=recursive": config.model.name == "recursive",
            "a test split (--config.data.test_fraction)": dataset.test,
        }
    else:
        widest = WIDEST_ANALYSED_EMBEDDING
        needs = {
            "a validation split (--config.data.validation_fraction)": dataset.validation,
            f"model.embedding of at most {widest}": config.model.embedding <= widest,
            "unseen classes (--config.data.target_classes or --config.data.target_path)": (
                name != "transfer" or dataset.target
            ),
        }
    for need, met in needs.items():
        if not met:
            raise UserError(f"The study {name} needs {need}.")


def findings(folder: SweepFolder) -> list[Finding]:
    trials, found = {trial.name: trial for trial in folder.trials()}, []
    for key, names in folder.studies().items():
        name, _, base = key.partition("/")
        outcomes = Outcomes([trials[trial] for trial in names])
        found.append(Finding(name, base, outcomes, STUDIES[name].claims(outcomes)))
    return found
