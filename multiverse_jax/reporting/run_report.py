"""The report of one run, from whichever files its folder holds so far."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multiverse_jax.data.logbook import without_names
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import read_model
from multiverse_jax.inference.scoring import validation_warning
from multiverse_jax.models.names import is_built_in
from multiverse_jax.reporting import embedding, galleries, mistakes, showing, summary
from multiverse_jax.reporting.advice import advice
from multiverse_jax.reporting.curves import Records, curve_pictures
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.page import Arrays, Result, Section, write_page
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import read_json


def write_run_report(path: str | os.PathLike[str], names: bool = True) -> Path:
    """Writes `report.html` and `figures/` in a run folder, and returns the page's path."""
    folder = RunFolder(path)
    return write_page(folder.path, *run_page(folder, names))


def run_page(folder: RunFolder, names: bool = True) -> tuple[str, list[Section]]:
    """The title and the sections. Without `names`, they name no image files."""
    if not folder.identity_file.exists():
        raise UserError(f"{folder.path} is not a run folder. Give the --workdir of a run.")
    config = folder.read_config()
    result = read_json(folder.result_file) if folder.result_file.exists() else {}
    records = folder.read_metrics()
    arrays = _read_arrays(folder) if result else {}
    found = folder.read_findings()
    # The result tells of these too, for a run that has recorded no warnings.
    known = result.get("teacher_note", ""), validation_warning(result)
    found["warnings"] = [*dict.fromkeys([*found["warnings"], *known])]
    warnings, notes = (
        [text if names else without_names(text) for text in found[kind] if text]
        for kind in ("warnings", "notes")
    )

    paragraphs = (
        _status(folder, result, records),
        " ".join([f"The data is {folder.read_identity().data_summary}.", *notes]),
        advice(config, result, records, arrays),
    )
    text = "\n\n".join(filter(None, paragraphs))
    sections = [Section("Summary", text, [summary.headline_table(result)], warnings=warnings)]
    if choices := folder.read_choices():
        text = "The run chose these values for itself."
        sections.append(Section("Choices", text, [summary.choices_table(choices)]))
    labels = ClassLabels(list(map(str, arrays.get("class_names", ()))))
    if pictures := list(showing.data_pictures(arrays, labels)):
        sections.append(Section("The images", pictures=pictures))
    teaching = bool(config.distill.digest), result.get("teacher_last_step")
    if curves := curve_pictures(records, result.get("best_step"), *teaching):
        sections.append(Section("Learning curves", pictures=curves))
    if result:
        sections += _model_sections(folder, result, arrays, config.data.path if names else None)
    sections.append(Section("Config", tables=[summary.config_table(config)]))
    return f"Run {config.name}", sections


def advice_for(folder: RunFolder, result: Result) -> str:
    return advice(folder.read_config(), result, folder.read_metrics(), _read_arrays(folder))


def _status(folder: RunFolder, result: Result, records: Records) -> str:
    if result:
        gone = [f.name for f in (folder.model_file, folder.evaluation_file) if not f.exists()]
        lack = f" Its folder lacks {' and '.join(gone)}, so some figures are missing."
        return "This run is finished." + (lack if gone else "")
    if folder.divergence_file.exists():
        return f"This run diverged. {read_json(folder.divergence_file).get('message', '')}"
    text = "This run is unfinished. If it has stopped, its training command resumes it."
    if not records:
        return f"{text} It has logged nothing yet."
    text += (
        f" Its log ends at step {records[-1]['step']:,}, after {records[-1]['epoch']:.1f} epochs."
    )
    if errors := [r["validation_error"] for r in records if "validation_error" in r]:
        text += f" The lowest validation error so far is {min(errors):.2%}."
    return text


def _model_sections(
    folder: RunFolder, result: Result, arrays: Arrays, data_path: str | None
) -> Iterator[Section]:
    model = read_model(folder.model_file) if folder.model_file.exists() else None
    if model and arrays:
        yield from mistakes.mistake_sections(model.class_names, arrays, result, data_path)
    if "augmented" in arrays:
        picture = galleries.augmentations_picture(arrays["augmented"])
        yield Section("Augmentation", pictures=[picture])
    if model and is_built_in(model.config.model.name):
        copies = np.asarray(model.classifier.trunk.first_kernel(model.params["trunk"]))
        yield Section("First layer", pictures=[galleries.filters_picture(copies)])
    if "spectrum" in arrays:
        text = "Of the representation that the head sees, on the validation images."
        yield Section("Spectra", text, pictures=embedding.spectrum_pictures(arrays, result))
    if "pair_scores" in arrays:
        yield Section(
            "Same or not",
            f"On {len(arrays['pair_scores']):,} pairs from classes that training never saw.",
            [summary.verification_table(result)],
            embedding.verification_pictures(arrays, result),
        )
    if "neighbour_images" in arrays:
        yield Section(
            "Nearest images",
            "Each image of those classes searches the others, by cosine.",
            [summary.recognition_table(result)],
            embedding.recognition_pictures(arrays),
        )


def _read_arrays(folder: RunFolder) -> Arrays:
    if not (path := folder.evaluation_file).exists():
        return {}
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is damaged ({error}). Copy it again, or delete it for a shorter report."
        ) from error
