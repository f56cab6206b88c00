"""The guard on every file that a command is asked to write."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import AnyPath, is_present, user_path


def checked_output(
    path: AnyPath,
    suffixes: Collection[str],
    inputs: Iterable[AnyPath] = (),
    is_own: Callable[[Path], bool] | None = None,
) -> Path:
    """`path`, unless writing it would cost the user something.

    Args:
        path: Refused if it belongs to a run or a sweep, even one that has not written it yet.
        suffixes: The endings that it may have.
        inputs: The files that the command reads.
        is_own: For an ending that users' own files have too: whether a file that is there already
            is earlier output of this command. Any other is refused.
    """
    file = user_path(path)
    if file.suffix.lower() not in suffixes:
        raise UserError(f"The output must end in {' or '.join(suffixes)}, not {file.name!r}.")
    with explain_os_errors(f"write {file}", "Give another output."):
        if file.is_dir():
            raise UserError(f"The output must name a file, and {file} is a folder.")
        exists, sources = is_present(file), (user_path(source) for source in inputs)
        if exists and any(source.exists() and source.samefile(file) for source in sources):
            raise UserError(f"{file} is the model itself, or another input. Give another output.")
        if owner := _owner(file.resolve()) or _owner(file.parent.resolve() / file.name):
            raise UserError(f"{file} belongs to the {owner}. Give another output.")
        if exists and is_own and file.stat().st_size and not is_own(file):
            raise UserError(
                f"{file} holds something other than this command's output, and would be lost. "
                "Give another output, or delete it."
            )
    return file


def holds_rows(columns: Sequence[str], path: Path) -> bool:
    """Whether `write_csv` wrote the file with these columns.

    One that a spreadsheet has saved since, perhaps with corrected labels, has lost our quotes.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = ",".join(columns) + "\n"
        return file.readline(len(header)) == header and _is_ours(file.readline(2**16))


def _is_ours(line: str) -> bool:
    """Quoted text, a number such as the position of an image that had no path, or no row."""
    return not line or line.startswith('"') or line.partition(",")[0].isdecimal()


def _owner(file: Path) -> str:
    for folder in file.parents:
        # Lower case, since many file systems tell no difference.
        entry = folder / file.relative_to(folder).parts[0].lower()
        run = RunFolder(folder)
        if entry in run.contents and run.identity_file.exists():
            return f"run in {folder}"
        if entry.name in ("results.csv", "figures") and (folder / "sweep.json").exists():
            return f"sweep in {folder}"
    return ""
