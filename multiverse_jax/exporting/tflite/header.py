"""The bytes of a .tflite file as a C header, for a sketch or firmware."""

import json
import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multiverse_jax.errors import UserError

_BYTES_A_LINE = 16
# Not the question mark, since C reads "??/" as a backslash.
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-+.,:()[]{}'").encode())

_FIRST_LINE = "/* A model for TFLite Micro, written by multiverse_jax. */"
_HEADER = """\
{first_line}
#ifndef {NAME}_TFLITE_H
#define {NAME}_TFLITE_H

#ifndef __cplusplus
#include <stdalign.h>
#endif

/* The input holds rows of pixels with their channels last: uint8 in a float model, and
   pixel - 128 as int8 in an int8 one. Output 0 holds the probabilities and output 1 the
   embedding, both as float. */
#define {NAME}_HEIGHT {height}
#define {NAME}_WIDTH {width}
#define {NAME}_CHANNELS {channels}
#define {NAME}_CLASS_COUNT {class_count}

/* For a tflite::MicroMutableOpResolver<{NAME}_OPERATOR_COUNT>. */
#define {NAME}_OPERATOR_COUNT {operator_count}
#define {NAME}_ADD_OPERATORS(resolver) do {{ \\
{operators}}} while (0)

/* In UTF-8, and in the order of the probabilities. */
static const char *const {name}_class_names[] = {{
{class_names}}};

/* As JSON: how to crop and resize a picture, and the cosine above which two embeddings match. */
static const char {name}_preprocessing[] = {preprocessing};
static const char {name}_threshold[] = {threshold};
{known}
static const unsigned long {name}_tflite_size = {size};
alignas(16) static const unsigned char {name}_tflite[] = {{
{content}}};

#endif
"""
_KNOWN = """
#include <math.h>

/* Whether the embedding (output 1) is near enough to one of the classes to be of it. */
static inline int {name}_is_known(const float *embedding) {{
  static const signed char centres[{count}][{width}] = {{
{centres}  }};
  static const signed char directions[{direction_count}][{width}] = {{
{directions}  }};
  float place[{width}], length = 0;
  for (int i = 0; i < {width}; i++) length += embedding[i] * embedding[i];
  const float factor = {unit_length} && length > 0 ? 1 / sqrtf(length) : 1;
  for (int i = 0; i < {width}; i++) place[i] = factor * embedding[i];
  for (int n = 0; n < {direction_count}; n++) {{
    float along = 0;
    for (int i = 0; i < {width}; i++) along += factor * embedding[i] * directions[n][i];
    for (int i = 0; i < {width}; i++) place[i] -= {square_scale:.8e}f * along * directions[n][i];
  }}
  for (long n = 0; n < {count}; n++) {{
    float squares = 0;
    for (int i = 0; i < {width}; i++) {{
      const float gap = place[i] - {scale:.8e}f * centres[n][i];
      squares += gap * gap;
    }}
    if (sqrtf(squares) < {radius:.8e}f) return 1;
  }}
  return 0;
}}
"""


def c_header(stem: str, content: bytes, about: Mapping[str, Any]) -> bytes:
    """Its names start with `stem`, as far as C allows, so that a program can hold several."""
    name = re.sub("[^a-z0-9]+", "_", stem.lower()).strip("_")
    name = name if name[:1].isalpha() else f"model_{name}".rstrip("_")
    methods = _resolver_methods(content)
    lines = (content[i : i + _BYTES_A_LINE] for i in range(0, len(content), _BYTES_A_LINE))
    return _HEADER.format(
        first_line=_FIRST_LINE,
        name=name,
        NAME=name.upper(),
        **{side: about["preprocessing"][side] for side in ("height", "width", "channels")},
        class_count=len(about["class_names"]),
        operator_count=len(methods),
        operators="".join(f"  (resolver).{method}(); \\\n" for method in methods),
        class_names="".join(f"  {_literal(text)},\n" for text in about["class_names"]),
        preprocessing=_literal(json.dumps(about["preprocessing"])),
        threshold=_literal(json.dumps(about["threshold"])),
        known=_known_function(name, about["known"]) if "known" in about else "",
        size=len(content),
        content="".join(f"  0x{line.hex(',').replace(',', ', 0x')},\n" for line in lines),
    ).encode()


def is_own_header(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(len(_FIRST_LINE)) == _FIRST_LINE.encode()


def _known_function(name: str, rule: Mapping[str, Any]) -> str:
    def array(rows: list[list[int]]) -> str:
        return "".join(f"    {{{', '.join(map(str, row))}}},\n" for row in rows)

    # C has no empty arrays, and a row of zeros changes nothing.
    directions = rule["directions"] or [[0]]
    return _KNOWN.format(
        name=name,
        count=len(rule["centres"]),
        width=len(rule["centres"][0]),
        centres=array(rule["centres"]),
        directions=array(directions),
        direction_count=len(directions),
        square_scale=rule["direction_scale"] ** 2,
        unit_length=int(rule["unit_length"]),
        scale=rule["scale"],
        radius=rule["radius"],
    )


def _literal(text: str) -> str:
    r"""
    >>> print(_literal('a "ç"'))
    "a \"\303\247\""
    """
    encoded = text.encode(errors="backslashreplace")
    escaped = "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in encoded)
    return '"' + escaped.replace("\\042", '\\"') + '"'


def _resolver_methods(content: bytes) -> list[str]:
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(content)
    codes = {model.OperatorCodes(i).BuiltinCode() for i in range(model.OperatorCodesLength())}
    if schema.BuiltinOperator.GELU in codes:
        raise UserError("This model uses GELU, which TFLite Micro does not have. Add --int8.")
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    titles = (names[code].title().replace("_", "").replace("Padv2", "PadV2") for code in codes)
    return sorted(f"Add{title}" for title in titles)
