"""What `export` returns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from multiverse_jax.errors import printable


class Export(float):
    """The largest difference from the model in a probability, or in an embedding for its size.

    Attributes:
        figures: All that was measured, with the keys that `export --json` gives.
    """

    figures: dict[str, Any]

    @classmethod
    def of(cls, file: Path, figures: dict[str, Any]) -> Self:
        result = cls(figures["difference"])
        result.figures = {"output": str(file), "bytes": file.stat().st_size, **figures}
        return result

    @property
    def summary(self) -> str:
        """The figures in words."""
        size = f"{self.figures['bytes'] / 1e6:.2f} MB"
        match = "" if "agreement" in self.figures else f" It matches the model within {self:.1e}."
        rows = (f"{name:16}{words.format_map(self.figures)}" for name, words in self._rows())
        return "\n".join([f"Wrote {printable(self.figures['output'])} ({size}).{match}", *rows])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary)

    def _rows(self) -> Iterator[tuple[str, str]]:
        if "model_bytes" in self.figures:
            yield "Size", "{model_bytes:,} bytes"
            yield "Multiply-adds", "{multiply_adds:,} for each image"
            yield "Working memory", "at least {working_memory:,} bytes"
        if "agreement" in self.figures:
            yield "Calibrated on", "{calibration_images:,} images"
            yield "Compared on", "{compared_images:,} {compared_on} images"
            yield "Agreement", "{agreement:.2%} keep the class that the float model gives"
            yield "Embeddings", "a mean cosine of {embedding_cosine:.4f} with the float model's"
        if self.figures.get("float_layers"):
            yield "Kept in float", "the first {float_layers} layer(s), which int8 would spoil"
        if "int8_error" in self.figures:
            yield "Error", "{int8_error:.2%} in int8, and {float_error:.2%} in float"
