"""A sweep's page: its answer, then each study's claims beside what was measured."""

import dataclasses
from pathlib import Path

from multiverse_jax.reporting.page import Section, Table, write_page
from multiverse_jax.storage import read_json, write_json
from multiverse_jax.studies.catalogue import STUDIES, Finding, findings
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.report import sweep_sections

_HEADER = "Claim", "Quantity", "If true", "Measured (95% interval)", "Verdict"


def write_sweep_report(folder: SweepFolder) -> Path:
    answer, *details = sweep_sections(folder.trials())
    sections = [answer, *map(_section, findings(folder)), *details]
    page = write_page(folder.path, f"Sweep {folder.path.resolve().name}", sections)
    drawn = [picture.name for section in sections for picture in section.pictures]
    _remove_earlier_figures(folder.path / "figures", drawn)
    return page


def _remove_earlier_figures(folder: Path, drawn: list[str]) -> None:
    """More trials can rename a figure. A list of those drawn tells them from the user's files."""
    record = folder / ".drawn.json"
    gone = set(read_json(record)["names"] if record.exists() else ()) - set(drawn)
    for file in [*folder.glob("*.png"), *folder.glob("*.pdf")]:
        if file.stem in gone:
            file.unlink()
    if drawn or gone:
        write_json(record, {"names": drawn})


def _section(finding: Finding) -> Section:
    study, outcomes, finished = STUDIES[finding.name], finding.outcomes, finding.outcomes.finished
    prefix = f"{finding.name}-{finding.base}" if finding.label else finding.name
    values = outcomes.trials[0].values
    text = (
        f"On {values['data.name']}, from the config {values['name']}: {len(finished.trials)} of "
        f"{len(outcomes.trials)} trials are finished. A seed, or one of its widths or pairs, "
        "counts towards a claim once all the trials that the claim compares in it are."
    )
    if diverged := sum(trial.status == "diverged" for trial in outcomes.trials):
        text += f" {diverged} diverged, and will never finish: try a lower train.learning_rate."
    if any(claim.near_chance for claim in finding.claims):
        text += (
            " A verdict is withheld where a net that it compares is near chance. That net may need"
            " longer training or, if it has hidden copies, their averaged weights may not work."
        )
    rows = [
        (claim.statement, claim.quantity, claim.expected_text, claim.measured_text, claim.verdict)
        for claim in finding.claims
    ]
    shown = outcomes if study.shows_all else finished
    tables, pictures = (study.tables(shown), study.pictures(shown)) if finished.trials else ([], [])
    return Section(
        f"{study.title} [{finding.label}]" if finding.label else study.title,
        text,
        [Table(_HEADER, rows), *tables],
        [dataclasses.replace(picture, name=f"{prefix}-{picture.name}") for picture in pictures],
    )
