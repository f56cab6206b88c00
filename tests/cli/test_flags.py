"""Flags and help come from the functions."""

import argparse
import ast
import inspect

import pytest

import multiverse_jax as mv
from multiverse_jax.cli import flags, functions

SOURCE = '''
def count(folder: AnyPath, most: int, *, share: float | None = 0.5, hidden: bool = False,
          names: bool = True, sizes: Iterable[int] = (), also: Images | None = None) -> None:
    """Counts things.

    Args:
        folder: Where.
        most: How many.
        share (RATE): Up to 100% of them, on a line
            that goes on.

    Note:
        Only for Python.
    """
'''


@pytest.fixture
def parser(monkeypatch):
    monkeypatch.setattr(functions, "_definition", lambda _: ast.parse(SOURCE).body[0])
    parser = argparse.ArgumentParser()
    for flag in flags.flags_of(functions.described.__wrapped__("count")):
        flag.add_to(parser)
    return parser


def test_a_parameter_is_a_flag_of_its_type(parser):
    words = "here --most=1e3 --share=.25 --hidden --no-names --sizes=1,2 --also=a --also=b"
    assert vars(parser.parse_args(words.split())) == {
        **{"folder": "here", "most": 1000, "share": 0.25, "hidden": True, "names": False},
        **{"sizes": [1, 2], "also": ["a", "b"], "json": False},
    }


def test_what_is_not_given_is_left_to_the_function(parser):
    assert set(vars(parser.parse_args(["here", "--most=1"]))) == {"folder", "most", "json"}


def test_the_help_is_the_docstring_with_the_default(parser):
    text = " ".join(parser.format_help().split())
    assert "--share RATE Up to 100% of them, on a line that goes on. Default: 0.5." in text
    assert "Python" not in text


@pytest.mark.parametrize("command", flags.COMMANDS)
def test_every_parameter_of_a_command_is_read_and_described(command):
    parameters = functions.described(command).parameters
    assert list(parameters) == list(inspect.signature(getattr(mv, command)).parameters)
    assert [name for name, parameter in parameters.items() if not parameter.description] == []
