"""What a config's network would cost as an int8 .tflite file or as plain C, before training."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.data.preprocessing import Preprocessing, sides_of
from multiverse_jax.evaluation.strangers import MOST_DIRECTIONS, KnownRule
from multiverse_jax.exporting import c
from multiverse_jax.exporting.balancing import balanced
from multiverse_jax.exporting.c import layers
from multiverse_jax.exporting.graph import Graph, multiply_adds, ordered, working_memory
from multiverse_jax.exporting.program import Results, description, lowered
from multiverse_jax.exporting.ranges import varying, with_ranges
from multiverse_jax.exporting.tflite.preparing import prepared
from multiverse_jax.exporting.tflite.scales import scales_of
from multiverse_jax.inference.model import Model
from multiverse_jax.models.classifier import build_model, count_params, variable_shapes


def parameter_count(config: ConfigDict, image_shape: tuple[int, int, int], classes: int) -> int:
    """With one copy of each layer. It makes no weights, so it is quick at any size."""
    model = build_model(config, classes)
    return count_params(variable_shapes(model, image_shape)["params"], model.copies)


def deployment_costs(
    config: ConfigDict, preprocessing: Preprocessing, class_names: Sequence[str]
) -> dict[str, int]:
    """`multiply_adds`, `working_memory` and, with the tflite extra, `file_size`.

    It takes the export's own steps, on made-up weights and ranges. For a built-in trunk it uses no
    device. A network that cannot be exported raises a `UserError`.
    """
    model = _made_up_model(config, preprocessing, class_names)
    graph = lowered(model)
    in_int8 = prepared(balanced(graph, _made_up_results), int8=True)
    figures = {
        "multiply_adds": multiply_adds(graph),
        "working_memory": working_memory(in_int8),
    }
    with contextlib.suppress(ImportError):
        from multiverse_jax.exporting.tflite.flatbuffer import serialized

        # A file stores equal scales once, and those of a trained network all differ.
        lows = -np.random.default_rng(0).uniform(1, 9, len(nodes := ordered(in_int8)))
        ranges = {node: (low, 9.0) for node, low in zip(nodes, lows.tolist(), strict=True)}
        content = serialized(in_int8, scales_of(in_int8, ranges), _made_up_description(model))
        figures["file_size"] = len(content)
    return figures


def chip_costs(
    config: ConfigDict, preprocessing: Preprocessing, class_names: Sequence[str]
) -> dict[str, int]:
    """`multiply_adds`, and the `flash` and `ram` of plain C, found as `deployment_costs` are."""
    model = _made_up_model(config, preprocessing, class_names)
    layers.check_operators(graph := lowered(model))
    random = np.random.default_rng(0)
    highs = (random.uniform(1, 9, node.shape[-1]) for node in varying(graph))
    network = layers.in_integers(with_ranges(graph, [np.outer([0, 1, 0.5], x) for x in highs]))
    footprint = c.footprint(network, _made_up_description(model))
    return {"multiply_adds": multiply_adds(graph), **footprint}


def made_up_preprocessing(data: ConfigDict) -> Preprocessing:
    """For a data section whose input is chosen, before any image is decoded."""
    shape = *sides_of(data.image_size), data.channels
    # With all their digits, since an export's description has them.
    mean, std = (tuple(np.linspace(low, 1.1 * low, data.channels)) for low in (4 / 9, 2 / 9))
    preprocessing = Preprocessing(*shape, data.crop, data.standardize, mean, std)
    if not data.whiten:
        return preprocessing
    return preprocessing.whitened(np.random.default_rng(0).integers(256, size=(1, *shape)))


def _made_up_description(model: Model) -> dict[str, Any]:
    rule = _made_up_rule(len(model.class_names), model.embedding_size)
    return description(dataclasses.replace(model, known_rule=rule))


def _made_up_rule(classes: int, width: int) -> KnownRule:
    """As large as the rule for unknown images that training gives a model."""
    random, count = np.random.default_rng(0), min(MOST_DIRECTIONS, width // 2)
    centres, directions = (
        random.integers(-127, 128, (n, width), np.int8) for n in (classes, count)
    )
    return KnownRule(centres, random.random(), False, random.random(), directions, random.random())


def _made_up_results(graph: Graph) -> Results:
    random = np.random.default_rng(0)
    return {name: random.uniform(0.5, 1.5, node.shape) for name, node in graph.items()}


def _made_up_model(
    config: ConfigDict, preprocessing: Preprocessing, class_names: Sequence[str]
) -> Model:
    """With one copy of each layer, and weights that are positive and all differ."""
    single = checked_config(config, {"multiverse.copies": 1})
    shapes = variable_shapes(build_model(single, len(class_names)), preprocessing.image_shape)
    random = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: random.uniform(0.5, 1.5, x.shape).astype(x.dtype), shapes)
    return Model(single, variables, tuple(class_names), preprocessing)
