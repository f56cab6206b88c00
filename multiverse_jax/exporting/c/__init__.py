"""Plain C for a small chip: two files, or the same two as an Arduino library.

`layers` turns the graph into integer layers, `memory` places their bytes, and `reference` computes
what the C will. This module fills the templates.
"""

import dataclasses
import fractions
import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.c import layers, reference, text
from multiverse_jax.exporting.c.layers import Layer, Network
from multiverse_jax.exporting.c.memory import Memory, planned
from multiverse_jax.exporting.graph import content_key

FORMATS = (".c", ".zip")
FIRST_LINE = "/* A model in plain C, written by multiverse_jax. */"
_NOWHERE = "NOWHERE"
# The types for which C defines a NAME_WIDTH, and the headers that a model's would hide.
_TAKEN_NAMES = (
    r"[su]?char|u?shrt|u?l?long|u?int(_least|_fast)?(\d+|ptr|max)?|bool|size|ptrdiff|wchar|wint|"
    r"sig_atomic|std(align|arg|atomic|bool|def|int|io|lib)|assert|complex|ctype|errno|fenv|float|"
    r"inttypes|limits|locale|math|setjmp|signal|string|threads|time|wctype|features|arduino"
)

# What GCC 12 makes of the templates at -O2 for a Cortex-M4, in bytes.
_CODE = {"convolve": 1400, "connect": 150, "max_pool": 330, "sum_pool": 440, "normalise": 540}
_COMMON_CODE, _RULE_CODE, _LAYER_RECORD = 1950, 230, 86
_CLASSIFY_STACK, _FIT_STACK = 300, 220


def check_name(file: Path) -> None:
    """The name stands in an #include, where C can escape nothing, and starts each public name."""
    if file.suffix.lower() == ".c" and re.search(r"""["'\\?]""", file.stem):
        raise UserError(f"A C file's name cannot hold a quote, ? or \\, as {file.name!r} does.")
    if not file.stem.isprintable():
        raise UserError(f"A C file's name must be printable, which {file.name!r} is not.")
    if not re.search("[a-z0-9]", file.stem.lower()):
        raise UserError(f"A C file's name needs a letter from a to z, and {file.name!r} has none.")
    if re.fullmatch(_TAKEN_NAMES, text.identifier(file.stem)):
        raise UserError(f"A C file's name cannot be {file.stem!r}, which C uses. Give another.")


def is_own(file: Path) -> bool:
    if file.suffix.lower() != ".zip":
        return text.starts_with(file, FIRST_LINE)
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.comment == FIRST_LINE.encode()
    except zipfile.BadZipFile:
        return False


def files(network: Network, about: Mapping[str, Any], file: Path) -> dict[Path, bytes]:
    """The content of `file` and, if that is a .c file, of its header."""
    is_library = file.suffix.lower() == ".zip"
    stem = text.identifier(file.stem) if is_library else file.stem
    values = _values(network, about) | {"header": f"{stem}.h"}
    header, source = (text.filled(f"model.{end}", stem, **values) for end in "hc")
    if not is_library:
        return {file.with_suffix(".h"): header, file: source}
    entries = {
        "library.properties": text.filled("library.properties", stem, **values),
        f"src/{stem}.h": header,
        f"src/{stem}.c": source,
        "examples/Classify/Classify.ino": text.filled("example.ino", stem, **values),
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.comment = FIRST_LINE.encode()
        for name, content in entries.items():
            entry = zipfile.ZipInfo(f"{stem}/{name}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return {file: buffer.getvalue()}


def footprint(network: Network, about: Mapping[str, Any]) -> dict[str, int]:
    """The bytes of `flash` and `ram`, with code and stack, if every function is used."""
    steps = [*network.layers, network.head]
    arrays = {content_key(x): x for layer in steps for x in _arrays(layer).values()}
    flash = _COMMON_CODE + sum(_CODE[kind] for kind in {layer.kind for layer in network.layers})
    flash += _LAYER_RECORD * len(steps) + sum(x.nbytes for x in arrays.values())
    flash += sum(len(text.encoded(name)) + 7 for name in about["class_names"])
    if rule := about.get("known"):
        flash += _RULE_CODE + np.size(rule["centres"]) + np.size(rule["directions"])
    geometry = about["preprocessing"]
    column = 4 * geometry["height"] * (geometry["channels"] + 1)
    stack = max(_CLASSIFY_STACK, _FIT_STACK + column)
    return {"flash": int(flash), "ram": planned(network).size + stack}


@dataclasses.dataclass(frozen=True)
class _Array:
    name: str
    type: str
    content: np.ndarray


def _values(network: Network, about: Mapping[str, Any]) -> dict[str, Any]:
    """All that the templates are filled with."""
    memory, arrays = planned(network), dict[str, _Array]()
    records = list(_records([*network.layers, network.head], memory, arrays))
    embedding = network.embedding
    assert embedding.layer, "An embedding is never the image itself."
    return {
        **about,
        **{name: vars(layers)[name] for name in ("POOL_GAIN", "LEVEL_PARTS", "UNIT", "OWN_MEAN")},
        "ONE": reference.ONE,
        "LN_2": reference.LN_2,
        "first_line": FIRST_LINE,
        "linkage": "",
        "geometry": about["preprocessing"],
        "crop": fractions.Fraction(about["preprocessing"]["crop"]).limit_denominator(1000),
        "rule": about.get("known"),
        "kinds": {layer.kind for layer in network.layers},
        "layers": records,
        "arrays": list(arrays.values()),
        "arena_size": memory.size,
        "embedding": embedding,
        "embedding_at": memory.outputs[embedding.layer],
        "embedding_size": math.prod(embedding.layer.output_shape),
    }


def _records(
    steps: list[Layer], memory: Memory, arrays: dict[str, _Array]
) -> Iterator[dict[str, Any]]:
    """The fields of each `layer_t`. Equal arrays enter `arrays` once, as a tied kernel does."""
    types = {"weights": "int8_t", "scales": "int16_t", "border": "uint8_t"}
    normalises = any(layer.kind == "normalise" for layer in steps)
    for number, layer in enumerate(steps, start=1):
        names = dict.fromkeys(types, "0")
        for role, content in _arrays(layer).items():
            array = _Array(f"{role}_{number}", types[role], content)
            names[role] = arrays.setdefault(content_key(content), array).name
        (top, _), (left, _) = layer.layout["padding"]
        sizes = [
            *(layer.input_shape[:2], layer.input_shape[2], layer.shape[:2], layer.shape[2]),
            *(layer.window, layer.layout["strides"], layer.layout["dilation"], (top, left)),
            *(layer.pool, layer.scale_unit, layer.residual_multiplier, int(len(layer.scales) == 1)),
            *(layer.centre, layer.least_length) * normalises,
        ]
        yield {
            "comment": f"{number}: {_described(layer)}",
            "pointers": [layer.kind if layer in memory.outputs else "0", *names.values()],
            "places": _places(layer, memory),
            "sizes": sizes,
        }


def _places(layer: Layer, memory: Memory) -> list[int | str]:
    lead = memory.leads.get(layer, 0)

    def moved(x: Layer | None) -> int | str:
        return memory.outputs[x] + lead * (x is layer.input) if x else _NOWHERE

    output, patches = memory.outputs.get(layer, _NOWHERE), memory.patches.get(layer, _NOWHERE)
    return [
        output if lead else _NOWHERE,
        *map(moved, (layer.input, layer.residual)),
        output,
        patches,
    ]


def _arrays(layer: Layer) -> dict[str, np.ndarray]:
    arrays = {"scales": layer.scales.ravel()}
    if np.any(layer.layout["padding"]):
        arrays["border"] = layer.border
    if layer.weights is None:
        return arrays
    if layer.kind == "connect":
        return arrays | {"weights": layer.weights.T.ravel()}
    # In the order that `multiply` reads them: by pairs of filters, of which each input has two.
    channels, maps = layer.weights.shape[2:]
    even = np.pad(layer.weights, [(0, 0), (0, 0), (0, channels % 2), (0, maps % 2)])
    return arrays | {"weights": even.reshape(-1, even.shape[-1] // 2, 2).swapaxes(0, 1).ravel()}


def _described(layer: Layer) -> str:
    before, window, pool, after = (
        "x".join(map(str, sides))
        for sides in (layer.input_shape, layer.window, layer.pool, layer.output_shape)
    )
    parts = [f"from {before} to {after}", f"a window of {window}"]
    parts += ["residual"] * bool(layer.residual) + [f"a max pool of {pool}"] * (pool != "1x1")
    return ", ".join(parts)
