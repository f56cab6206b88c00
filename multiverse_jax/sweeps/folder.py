"""The sweep folder: a config for each trial, the trials' run folders, and an index."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config.schema import identity_of
from multiverse_jax.errors import UserError, refuse_newer_format
from multiverse_jax.rules import AUTO
from multiverse_jax.runs import RunFolder, used_fields
from multiverse_jax.storage import exclusive, read_json, user_path, write_json

FORMAT_VERSION = 2

# Values of config fields, by dotted name.
Overrides = Mapping[str, Any]

_OWN_FOLDERS = ("figures", "configs", "trials", "logs", "probes")
_OWN_NAMES = ("results.csv", "report.html", *_OWN_FOLDERS, "run.json")


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run of a sweep.

    Attributes:
        name: That of its folder.
        values: The fields of its config that it uses, by dotted name.
        status: "finished", "diverged" or "unfinished".
        result: Its `result.json`, and what studies have measured since; empty until finished.
    """

    name: str
    folder: RunFolder
    values: Mapping[str, Any]
    status: str
    result: Mapping[str, Any]


def varied_fields(trials: Sequence[Trial]) -> list[str]:
    """The fields that differ among the trials, apart from those that cannot affect results."""
    seen: dict[str, set[Any]] = {}
    for trial in trials:
        for name, value in trial.values.items():
            # Until it starts, a stored trial may not say which size its images get.
            if identity_of(name) == "value" or (identity_of(name) == "content" and value != AUTO):
                seen.setdefault(name, set()).add(value)
    return sorted((name for name in seen if len(seen[name]) > 1), key=lambda n: (n == "seed", n))


def in_order(value: Any) -> tuple[int, Any]:
    """A key to sort by, since one field can hold values of several types.

    >>> sorted([("cat",), "same", 10, (3, "dog"), None, 2.5], key=in_order)
    [None, 2.5, 10, 'same', (3, 'dog'), ('cat',)]
    """
    if isinstance(value, tuple):
        return 3, tuple(map(in_order, value))
    return (0, 0) if value is None else (2 if isinstance(value, str) else 1, value)


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path)
        self.index_file = self.path / "sweep.json"
        self.results_file = self.path / "results.csv"

    def exists(self) -> bool:
        return self.index_file.exists()

    def config_file(self, trial: str) -> Path:
        return self.path / "configs" / f"{trial}.json"

    def log_file(self, trial: str) -> Path:
        return self.path / "logs" / f"{trial}.log"

    def probe_file(self, trial: str) -> Path:
        return self.path / "probes" / f"{trial}.json"

    def add_probe(self, trial: str, key: str, figures: Mapping[str, Any]) -> None:
        write_json(self.probe_file(trial), {**self._probes(trial), key: figures})

    def _probes(self, trial: str) -> dict[str, Any]:
        return read_json(self.probe_file(trial)) if self.probe_file(trial).exists() else {}

    def run_folder(self, trial: str) -> RunFolder:
        return RunFolder(self.path / "trials" / trial)

    def status(self, trial: str) -> str:
        folder = self.run_folder(trial)
        if folder.result_file.exists():
            return "finished"
        return "diverged" if folder.divergence_file.exists() else "unfinished"

    @contextlib.contextmanager
    def claim(
        self, configs: Mapping[str, ConfigDict], studies: Mapping[str, Sequence[str]]
    ) -> Iterator[None]:
        """Holds the folder for one sweep at a time, and adds trials and studies to those in it."""
        taken = [name for name in _OWN_NAMES if (self.path / name).exists()]
        if taken and not self.exists():
            raise UserError(
                f"{self.path} holds {taken[0]} but is no sweep folder. Give another --workdir."
            )
        with exclusive(self.path, "sweeping"):
            if not self.exists():
                # First, so that a sweep killed among its configs still owns the folder.
                self._write_index({})
            self.add(configs, studies)
            yield

    def add(self, configs: Mapping[str, ConfigDict], studies: Mapping[str, Sequence[str]]) -> None:
        """Only for the sweep that has claimed the folder."""
        known = self.studies()
        for study, trials in studies.items():
            known[study] = sorted({*known.get(study, ()), *trials})
        for name, config in configs.items():
            write_json(self.config_file(name), config.to_dict())
        self._write_index(known)

    def _write_index(self, studies: Mapping[str, Sequence[str]]) -> None:
        write_json(self.index_file, {"format_version": FORMAT_VERSION, "studies": studies})

    def studies(self) -> dict[str, list[str]]:
        """The names of each study's trials. A study is keyed `NAME/BASE`, by its base config."""
        index = read_json(self.index_file) if self.exists() else {}
        refuse_newer_format(self.path, index.get("format_version", 0), FORMAT_VERSION)
        return index.get("studies", {})

    def trial(self, name: str, config: ConfigDict) -> Trial:
        folder, status = self.run_folder(name), self.status(name)
        result = read_json(folder.result_file) | self._probes(name) if status == "finished" else {}
        return Trial(name, folder, used_fields(config), status, result)

    def configs(self) -> dict[str, ConfigDict]:
        """Of every trial that was ever asked for, by its name."""
        files = sorted(self.path.glob("configs/*.json"))
        return {file.stem: self.run_folder(file.stem).read_config(file) for file in files}

    def trials(self) -> list[Trial]:
        """All of them, in the order of the fields that vary."""
        trials = [self.trial(name, config) for name, config in self.configs().items()]
        fields = varied_fields(trials)
        return sorted(trials, key=lambda t: [in_order(t.values.get(f)) for f in fields])
