"""`list`."""

import ast

from multiverse_jax import rules, zoo
from multiverse_jax.api.results import Figures, Rows
from multiverse_jax.config import fields_of, flatten, load_config
from multiverse_jax.config.recipes import shipped_recipes
from multiverse_jax.errors import UserError
from multiverse_jax.storage import AnyPath

_FROM_CARD = "test_error", "parameters", "multiply_adds"


def list(card: str | None = None, fields: AnyPath | None = None) -> Rows | Figures:
    """Shows the shipped configs, and the figures of the zoo's models.

    Args:
        card (NAME): Instead, shows how this zoo model was made.
        fields (CONFIG): Instead, shows each field of this config, its value and what it takes.
    """
    if card and fields:
        raise UserError("Give either card or fields.")
    if card:
        return Figures(zoo.cards()[rules.one_of(*zoo.cards()).checked("card", card)])
    return _fields(fields) if fields else _recipes()


def _recipes() -> Rows:
    """The figures are those of the recipe's trained weights, if the zoo has any."""
    rows = Rows()
    cards = zoo.cards()
    for name, path in shipped_recipes().items():
        about = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        figures = {key: cards.get(name, {}).get(key) for key in _FROM_CARD}
        trunk = load_config(name).model.name
        rows.append(
            {"name": name, "trunk": trunk, "weights": name in cards, **figures, "about": about}
        )
    return rows


def _fields(name: AnyPath) -> Rows:
    config = load_config(name)
    values = flatten(config)
    return Rows(
        {"field": key, "value": values[key], "takes": field.rule.expected, "meaning": field.help}
        for key, field in sorted(fields_of(config).items())
    )
