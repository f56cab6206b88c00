"""What the source of each command's function says of it.

The source is read and not imported, since importing JAX would make `--help` take seconds.
"""

import ast
import dataclasses
import functools
from pathlib import Path

from docstring_parser import google

_PACKAGE = Path(__file__).parents[1]
_DOCSTRINGS = google.GoogleParser()
_DOCSTRINGS.add_section(google.Section("Note", "note", google.SectionType.SINGULAR))


@dataclasses.dataclass(frozen=True)
class Parameter:
    """
    Attributes:
        types: The alternatives of its annotation, as they are written there.
        default: As it is written, or None if it has none.
        placeholder: FILE, if its line in the docstring starts with `output (FILE):`.
    """

    name: str
    types: frozenset[str]
    default: str | None
    starred: bool
    keyword_only: bool
    description: str
    placeholder: str | None


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    summary: str
    details: str
    parameters: dict[str, Parameter]


@functools.cache
def described(name: str) -> Function:
    """The function `multiverse_jax.NAME`."""
    definition = _definition(name)
    docstring = _DOCSTRINGS.parse(ast.get_docstring(definition))
    lines = {line.arg_name: line for line in docstring.params}
    signature = definition.args
    positional = reversed(signature.args)
    defaults = dict(zip(positional, reversed(signature.defaults), strict=False))
    optional = dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True)) | defaults
    parameters = {}
    for argument in filter(None, [*signature.args, signature.vararg, *signature.kwonlyargs]):
        default, line = optional.get(argument), lines.get(argument.arg)
        parameters[argument.arg] = Parameter(
            name=argument.arg,
            types=_alternatives(argument.annotation),
            default=ast.unparse(default) if default else None,
            starred=argument is signature.vararg,
            keyword_only=argument in signature.kwonlyargs,
            description=_one_line(line.description) if line else "",
            placeholder=line.type_name if line else None,
        )
    summary, details = docstring.short_description, docstring.long_description
    return Function(name, _one_line(summary), _one_line(details), parameters)


def _definition(name: str) -> ast.FunctionDef:
    (module,) = (
        line.module
        for line in _statements("__init__.pyi")
        if isinstance(line, ast.ImportFrom) and line.module and line.names[0].name == name
    )
    statements = _statements(f"{module.replace('.', '/')}.py")
    # The last, since overloads come before the function itself.
    return [s for s in statements if isinstance(s, ast.FunctionDef) and s.name == name][-1]


@functools.cache
def _statements(file: str) -> list[ast.stmt]:
    return ast.parse((_PACKAGE / file).read_bytes()).body


def _alternatives(annotation: ast.expr | None) -> frozenset[str]:
    if isinstance(annotation, ast.BinOp):
        return _alternatives(annotation.left) | _alternatives(annotation.right)
    return frozenset([ast.unparse(annotation)] if annotation else [])


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())
