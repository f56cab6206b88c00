"""The guard on every file that a command is asked to write."""

from collections.abc import Collection, Iterable
from pathlib import Path

from multiverse_jax.errors import UserError
from multiverse_jax.storage import AnyPath, user_path


def checked_output(
    path: AnyPath, suffixes: Collection[str], inputs: Iterable[AnyPath] = ()
) -> Path:
    """`path`, unless it has the wrong ending or writing it would replace one of `inputs`."""
    file = user_path(path)
    if file.suffix.lower() not in suffixes:
        raise UserError(f"The name {file.name!r} must end in one of {', '.join(suffixes)}.")
    if any(file.resolve() == user_path(source).resolve() for source in inputs):
        raise UserError(f"{file} is an input of this command. Give another output.")
    return file
