"""What `export` returns."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from multiverse_jax.errors import printable

_UNLIKE = (
    "the calibration images are much {unlike} than the training images. If they are not "
    "typical, the file may be far worse than these figures say. Measure it with --data."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Export:
    """What was measured on an exported file. It prints as the command's report.

    Attributes:
        figures: With the keys that `export --json` gives. `difference` is the largest difference
            from the model in a probability, or in an embedding for its size.
    """

    figures: dict[str, Any]

    @classmethod
    def of(cls, file: Path, figures: dict[str, Any]) -> Self:
        return cls({"output": str(file), "bytes": file.stat().st_size, **figures})

    @property
    def summary(self) -> str:
        """The figures in words."""
        file = printable(self.figures["output"])
        size = f" ({self.figures['bytes'] / 1e6:.2f} MB)"
        size = " and its header" if file.lower().endswith(".c") else size
        match = f" It matches the model within {self.figures['difference']:.1e}."
        match = "" if "compared_images" in self.figures else match
        rows = (f"{name:16}{words.format_map(self.figures)}" for name, words in self._rows())
        return "\n".join([f"Wrote {file}{size}.{match}", *rows])

    def __repr__(self) -> str:
        return self.summary

    def _rows(self) -> Iterator[tuple[str, str]]:
        if "model_bytes" in self.figures:
            yield "Size", "{model_bytes:,} bytes"
            yield "Multiply-adds", "{multiply_adds:,} for each image"
            yield "Working memory", "at least {working_memory:,} bytes"
        if "flash" in self.figures:
            yield "Flash", "{flash:,} bytes on a Cortex-M4, with the code"
            yield "RAM", "{ram:,} bytes, with the stack and without your image"
            yield "Multiply-adds", "{multiply_adds:,} for each image"
        if "compared_images" in self.figures:
            given, stored = "{calibration_images:,} images", "the ranges that come with the model"
            yield "Calibrated on", given if self.figures["calibration_images"] else stored
            yield "Compared on", "{compared_images:,} {compared_on} images"
            if "agreement" in self.figures:
                yield "Agreement", "{agreement:.2%} keep the class that the float model gives"
            yield "Embeddings", "a mean cosine of {embedding_cosine:.4f} with the float model's"
        if self.figures.get("float_layers"):
            yield "Kept in float", "the first {float_layers} layer(s), which int8 would spoil"
        if "int8_error" in self.figures:
            yield "Error", "{int8_error:.2%} in int8, and {float_error:.2%} in float"
        if "unlike" in self.figures:
            yield "Caution", _UNLIKE
