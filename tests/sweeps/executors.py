"""Trials that run in the tests' own process, which spares each the start of Python and JAX."""

import contextlib
import csv

import multiverse_jax as mv


def train_here(monkeypatch):
    """Returns the list that gathers the names of the trials as they are trained."""
    trained = []

    def run(folder, names, **options):
        for name in names:
            trained.append(name)
            with contextlib.suppress(mv.DivergedError):
                mv.train(mv.load_config(folder.config_file(name)), folder.run_folder(name).path)
            yield name

    monkeypatch.setattr("multiverse_jax.api.sweeping.run_locally", run)
    return trained


def read_results(folder):
    with folder.results_file.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
