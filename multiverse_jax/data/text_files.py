"""Reading a table or a pairs file."""

from pathlib import Path

from multiverse_jax.errors import UserError, explain_os_errors

# Its rows take about ten times this in memory.
MAX_TEXT_BYTES = 200_000_000


def read_text(path: Path) -> str:
    with explain_os_errors(f"read {path}", "Check the path."):
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise UserError(
                f"{path} has {size / 1e6:,.0f} MB, and a table may have up to "
                f"{MAX_TEXT_BYTES / 1e6:,.0f} MB. Remove the columns or rows that are not needed."
            )
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise UserError(
                f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).'
            ) from error
