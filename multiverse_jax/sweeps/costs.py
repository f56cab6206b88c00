"""Recording what each trial's network would cost to deploy, for the report."""

import json
import logging
from collections.abc import Mapping

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.estimating import deployment_costs
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.training.setup import Setup

logger = logging.getLogger(__name__)


def record_costs(folder: SweepFolder, setups: Mapping[str, Setup]) -> None:
    """For the finished trials that lack any. Each network is measured once, whatever its seeds."""
    measured: dict[str, dict[str, int]] = {}
    for name, setup in setups.items():
        trial, config = folder.trial(name, setup.config), setup.config
        if trial.status != "finished" or "file_size" in trial.result.get("costs", {}):
            continue
        network = [config.model.to_dict(), config.head.to_dict(), setup.dataset.digest]
        if (key := json.dumps(network, sort_keys=True)) not in measured:
            measured[key] = _costs(name, setup)
        if measured[key]:
            folder.add_probe(name, "costs", measured[key])


def _costs(name: str, setup: Setup) -> dict[str, int]:
    dataset = setup.dataset
    try:
        return deployment_costs(setup.config, dataset.preprocessing, dataset.class_names)
    except UserError as error:
        logger.info("The report has no costs of deploying for trial %s. %s", name, error)
        return {}
