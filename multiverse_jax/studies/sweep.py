"""Running the trials of a request that are not done yet, and what their studies measure."""

import logging
from collections.abc import Callable, Iterator, Sequence

from tqdm.auto import tqdm

from multiverse_jax.inference.model_file import read_model
from multiverse_jax.studies.catalogue import STUDIES
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.studies.request import Request
from multiverse_jax.studies.study import Outcomes
from multiverse_jax.sweeps import SweepFolder

logger = logging.getLogger(__name__)

# Runs the named trials of a sweep, and yields each name when its process has ended.
Executor = Callable[[SweepFolder, Sequence[str]], Iterator[str]]


def run_sweep(folder: SweepFolder, request: Request, execute: Executor) -> None:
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
            _probe(folder, request)
        finally:
            folder.write_results()
            write_sweep_report(folder.path)


def _train(folder: SweepFolder, names: Sequence[str], execute: Executor) -> None:
    with tqdm(total=len(names), unit="trial", smoothing=0) as bar:
        for name in execute(folder, names):
            bar.update()
            folder.write_results()
            if (status := folder.status(name)) != "finished":
                logger.warning("Trial %s is %s: see %s.", name, status, folder.log_file(name))


def _probe(folder: SweepFolder, request: Request) -> None:
    for key, names in request.studies.items():
        trials = [folder.trial(name, request.setups[name].config) for name in dict.fromkeys(names)]
        for probe in STUDIES[key.partition("/")[0]].probes(Outcomes(trials)):
            if probe.key not in (trial := probe.trial).result:
                logger.info("Measuring %s on trial %s.", probe.key, trial.name)
                model = read_model(trial.folder.model_file)
                figures = probe.measure(model, request.setups[trial.name].dataset)
                folder.add_probe(trial.name, probe.key, figures)
