"""The run folder: its file names, format version, identity and lock."""

import contextlib
import dataclasses
import functools
import io
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax import migrations
from multiverse_jax.config import checked_config, flatten, stored_config
from multiverse_jax.config.recipes import RUN_FILE
from multiverse_jax.config.schema import identity_of, model_fields
from multiverse_jax.data import logbook
from multiverse_jax.data.cache import digest_of
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.findings import summarize
from multiverse_jax.data.text_files import Row, write_csv_file
from multiverse_jax.errors import DivergedError, UserError, explain_os_errors, refuse_newer_format
from multiverse_jax.rules import Choice
from multiverse_jax.storage import (
    DISK_REMEDY,
    exclusive,
    is_present,
    read_json,
    user_path,
    write_atomically,
    write_json,
)

FORMAT_VERSION = 2
# Inside a student's run folder: the run of a teacher that was trained first.
TEACHER_FOLDER = "teacher"
_RECORDED = {"fields", "data_digest", "data_summary"}


def used_fields(config: ConfigDict) -> dict[str, Any]:
    """The values by dotted name, without those that another field switches off."""
    unused: tuple[str, ...] = ("multiverse.",) if config.multiverse.copies == 1 else ()
    unused += ("train.epochs",) if config.train.steps else ()
    return {
        name: value
        for name, value in flatten(config).items()
        if name == "multiverse.copies" or not name.startswith(unused)
    }


def deciding_fields(config: ConfigDict) -> dict[str, Any]:
    """All the values in which two configs must agree to be the same run."""
    return {n: value for n, value in used_fields(config).items() if identity_of(n) == "value"}


@dataclasses.dataclass(frozen=True)
class Identity:
    """What makes two runs the same: a complete, resolved config, and the decoded data.

    Attributes:
        data_summary: It only helps to explain a difference.
        former: Other digests under which a stored run may know this run's starting model and
            teacher, each with the one in `fields`.
    """

    fields: dict[str, Any]
    data_digest: str
    data_summary: str
    former: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, config: ConfigDict, dataset: Dataset, former: Mapping[str, str]) -> "Identity":
        return cls(deciding_fields(config), dataset.digest, summarize(dataset), former)

    @property
    def digest(self) -> str:
        """For naming a new folder. Runs are told apart by `differences_from`."""
        return digest_of(self.fields, self.data_digest)[:8]

    def fields_differing_from(self, old: Mapping[str, Any]) -> list[str]:
        """A field that only one side has goes with another that differs, such as `model.name`."""
        if (trunk := self.fields["model.name"]) == old["model.name"]:
            # A user's trunk may have gained a field, which the stored run had at its default.
            old = {f"model.{key}": f.default for key, f in model_fields(trunk).items()} | dict(old)
        return [
            f"{name} was {json.dumps(value)}, now {json.dumps(self.fields[name])}"
            for name, value in old.items()
            if name in self.fields and self.former.get(value, value) != self.fields[name]
        ]

    def differences_from(self, old: "Identity") -> list[str]:
        found = self.fields_differing_from(old.fields)
        if self.data_summary != old.data_summary:
            found.append(f"the data was {old.data_summary}, now {self.data_summary}")
        elif self.data_digest != old.data_digest:
            found.append(
                f"the data's images or labels differ (digest {old.data_digest[:8]}, "
                f"now {self.data_digest[:8]})"
            )
        return found


class RunFolder:
    """Nothing inside names the folder's own path, so it can be moved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path)
        self.identity_file = self.path / RUN_FILE
        self.config_file = self.path / "config.json"
        self.findings_file = self.path / "findings.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.model_file = self.path / "model.safetensors"
        self.evaluation_file = self.path / "evaluation.npz"
        self.mistakes_file = self.path / "mistakes.csv"
        self.result_file = self.path / "result.json"
        self.divergence_file = self.path / "diverged.json"
        self.report_file = self.path / "report.html"
        self.figures = self.path / "figures"

    @property
    def contents(self) -> list[Path]:
        """Every file and folder that a run writes."""
        return [path for path in vars(self).values() if path != self.path]

    @contextlib.contextmanager
    def claim(self, identity: Identity, config: ConfigDict) -> Iterator[None]:
        """Holds the folder for this run alone, creating it if it is new."""
        with exclusive(self.path, "training"):
            self.check(identity)
            # A run's identity stays as it was first recorded, unless its format is an earlier one.
            stored = read_json(self.identity_file) if self.identity_file.exists() else {}
            if stored.get("format_version") != FORMAT_VERSION:
                record = {name: getattr(identity, name) for name in sorted(_RECORDED)}
                write_json(self.identity_file, {"format_version": FORMAT_VERSION, **record})
            write_json(self.config_file, checked_config(config, {"origin": ""}).to_dict())
            self.divergence_file.unlink(missing_ok=True)
            try:
                with logbook.kept_by(functools.partial(self._add_finding, config)):
                    yield
            except DivergedError as error:
                write_json(self.divergence_file, {"message": str(error)})
                raise

    def _add_finding(self, config: ConfigDict, kind: str, text: str) -> None:
        data = config.data
        paths = data.path, data.target_path, data.image_folder, config.distill.images
        findings, text = self.read_findings(), logbook.without_folders(text, paths)
        # A run that resumes says most things again.
        if text not in findings[kind]:
            write_json(self.findings_file, findings | {kind: [*findings[kind], text]})

    def read_findings(self) -> dict[str, list[str]]:
        """The "warnings" and the "notes" that the run has given, in all its sittings."""
        stored = read_json(self.findings_file) if self.findings_file.exists() else {}
        return {kind: stored.get(kind, []) for kind in ("warnings", "notes")}

    def check(self, identity: Identity) -> None:
        """Refuses a folder that holds another run, or other files that this run would replace."""
        with explain_os_errors(f"use {self.path}", "Give another --workdir."):
            own = [path for path in self.contents if is_present(path)]
        if self.identity_file not in own:
            if own:
                raise UserError(
                    f"{self.path} is not a run folder, and training would overwrite its "
                    f"{own[0].name}. Give another --workdir."
                )
            return
        stored = self.read_identity()
        if found := identity.differences_from(stored):
            raise UserError(
                f"{self.path} holds a different run: {'; '.join(found)}.\nIt is untouched. "
                f"{self.way_back(identity, stored)} For a new run, give another --workdir."
            )

    def way_back(self, identity: Identity, stored: Identity) -> str:
        """How to go on with the `stored` run in this folder, which `identity` is not."""
        settings = {n: value for n, value in stored.fields.items() if not n.endswith(".digest")}
        if identity.fields_differing_from(settings):
            return f"To go on with it as it was, give --config={self.config_file}."
        return (
            "To go on with it, restore its images and any model that it learns from, and give "
            f"--config={self.config_file}."
        )

    def read_identity(self) -> Identity:
        record = self._read_record()
        record["fields"] = deciding_fields(stored_config(record["fields"]))
        return Identity(**record)

    def read_config(self, file: Path | None = None) -> ConfigDict:
        """`file` is another that holds this run's config, as a sweep has before the run starts."""
        summary = self._read_record()["data_summary"] if self.identity_file.exists() else ""
        return stored_config(migrations.run_config(read_json(file or self.config_file), summary))

    def _read_record(self) -> dict[str, Any]:
        record = read_json(self.identity_file)
        refuse_newer_format(self.path, record.pop("format_version", 0), FORMAT_VERSION)
        if record.keys() != _RECORDED:
            raise UserError(
                f"{self.identity_file} does not describe a run. Give another --workdir."
            )
        return record

    def read_choices(self) -> list[dict[str, Any]]:
        """What `resolve` chose: a "field", a "value" and a "reason" each."""
        return [Choice(*row)._asdict() for row in self.read_config().choices if row[2]]

    def finish(self, result: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """Writes the last files. `result.json` comes last, since it marks the run as finished."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        write_atomically(self.evaluation_file, buffer.getvalue())
        # One that is there already may hold the user's corrections.
        if "review_path" in arrays and not self.mistakes_file.exists():
            write_csv_file(_review_rows(arrays), self.mistakes_file)
        # One from before the end must not pass for the final report, should that be cut short.
        self.report_file.unlink(missing_ok=True)
        write_json(self.result_file, {"format_version": FORMAT_VERSION, **result})

    def read_metrics(self) -> list[dict[str, Any]]:
        """The records of `metrics.jsonl`, without any that a kill or a full disk cut short."""
        records = []
        for line in (
            self.metrics_file.read_bytes().splitlines() if self.metrics_file.exists() else ()
        ):
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
        return records

    def write_metrics(self, records: list[dict[str, Any]]) -> None:
        write_atomically(self.metrics_file, "".join(map(_line, records)).encode())

    def append_metrics(self, record: dict[str, Any]) -> None:
        with (
            explain_os_errors(f"write {self.metrics_file}", DISK_REMEDY),
            self.metrics_file.open("ab") as file,
        ):
            file.write(_line(record).encode())


def _review_rows(arrays: Mapping[str, Any]) -> Iterator[Row]:
    for row in range(len(arrays["review_path"])):
        cells: dict[str, Any] = {
            key: str(arrays[f"review_{key}"][row]) for key in ("path", "split")
        }
        for key in ("label", "rival"):
            cells[key] = str(arrays["class_names"][arrays[f"review_{key}"][row]])
            cells[f"{key}_probability"] = round(float(arrays[f"review_{key}_probability"][row]), 6)
        yield cells


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record) + "\n"
