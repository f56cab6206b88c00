"""Withholding verdicts that rest on nets which have hardly learnt anything."""

import dataclasses
import zipfile
from collections.abc import Callable

import numpy as np

from multiverse_jax.studies.claims import Claim
from multiverse_jax.sweeps.folder import Trial
from multiverse_jax.sweeps.pooling import Outcomes

# Cohen's kappa: the share of the way from chance to no errors. Unlike a limit on the error, it
# is 0 for any blind guess, however many classes there are and however unequal.
LEAST_KAPPA = 0.1


def is_near_chance(trial: Trial) -> bool:
    """By the predictions that its run kept. A run that has lost them is not held to be."""
    from sklearn.metrics import cohen_kappa_score

    try:
        with np.load(trial.folder.evaluation_file) as saved:
            labels, predictions = saved["labels"], saved["predictions"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return False
    return cohen_kappa_score(labels, predictions) < LEAST_KAPPA


def judged(claims_of: Callable[[Outcomes], list[Claim]], outcomes: Outcomes) -> list[Claim]:
    """Withholds each claim whose measurements would differ had the nets near chance diverged."""
    failed = {trial.name for trial in outcomes.finished.trials if is_near_chance(trial)}
    without = Outcomes(
        [
            dataclasses.replace(trial, status="diverged") if trial.name in failed else trial
            for trial in outcomes.trials
        ]
    )
    return [
        dataclasses.replace(claim, near_chance=claim.samples != other.samples)
        for claim, other in zip(claims_of(outcomes), claims_of(without), strict=True)
    ]
