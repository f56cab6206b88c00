"""Running the trials of a request that are not done yet, and recording their costs of deploying."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

from tqdm.auto import tqdm

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.estimating import deployment_costs
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.report import write_results
from multiverse_jax.sweeps.request import Request
from multiverse_jax.training.setup import Setup

logger = logging.getLogger(__name__)

# Runs the named trials of a sweep, and yields each name when its process has ended.
Executor = Callable[[SweepFolder, Sequence[str]], Iterator[str]]


def run_sweep(
    folder: SweepFolder,
    request: Request,
    execute: Executor,
    write_report: Callable[[SweepFolder], object],
) -> None:
    """Trains what is missing. The table and the report cover the whole folder, even if stopped."""
    request.add_sequels(folder)
    with folder.claim(request.configs, request.studies):
        try:
            tried: set[str] = set()
            while pending := [name for name in request.pending(folder) if name not in tried]:
                logger.info("%d trials, of which %d are to run.", len(request.setups), len(pending))
                _train(folder, pending, execute)
                tried.update(pending)
                request.add_sequels(folder)
                folder.add(request.configs, request.studies)
            # Last, because this process then holds the accelerator.
            record_costs(folder, request.setups)
            request.measure(folder)
        finally:
            write_results(folder)
            write_report(folder)


def _train(folder: SweepFolder, names: Sequence[str], execute: Executor) -> None:
    with tqdm(total=len(names), unit="trial", smoothing=0) as bar:
        for name in execute(folder, names):
            bar.update()
            write_results(folder)
            if (status := folder.status(name)) != "finished":
                logger.warning("Trial %s is %s: see %s.", name, status, folder.log_file(name))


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
