"""What every export computes, and what it says about itself."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from multiverse_jax.exporting.graph import Graph
from multiverse_jax.exporting.lowering import lower
from multiverse_jax.inference.model import Model
from multiverse_jax.layers.convolution import choosing
from multiverse_jax.models.classifier import Classifier, Variables, for_any_backend

# "probabilities" (N, classes) and "embeddings" (N, D).
Results = dict[str, Any]


def program(model: Model) -> Callable[[jax.Array], Results]:
    """From uint8 images of the model's size, by plain operations that every runtime has."""
    run, variables = _applied(model, jax.nn.softmax), jax.tree.map(jnp.asarray, model.variables)
    return lambda images: run(images, variables)


def _applied(
    model: Model, from_logits: Callable[[jax.Array], jax.Array]
) -> Callable[[jax.Array, Variables], Results]:
    classifier = for_any_backend(model.classifier)

    def results(module: Classifier, images: jax.Array) -> Results:
        embeddings = module.embed(model.preprocessing.apply(images))
        probabilities = from_logits(module.classify(embeddings))
        return {"probabilities": probabilities, "embeddings": embeddings}

    def run(images: jax.Array, variables: Variables) -> Results:
        with jax.default_matmul_precision("highest"), choosing("reference"):
            return classifier.apply(variables, images, method=results)  # type: ignore[return-value]

    return run


def lowered(model: Model) -> Graph:
    """What `program` computes, as the graph that ONNX and TFLite files are written from."""
    to_logits = _applied(model, lambda logits: logits)
    graph = lower(to_logits, model.preprocessing.image_shape, model.variables)
    return {
        "probabilities": graph["probabilities"].then("softmax"),
        "embeddings": graph["embeddings"],
    }


def description(model: Model) -> dict[str, Any]:
    preprocessing = dataclasses.asdict(model.preprocessing)
    # The filter is among the export's own weights.
    del preprocessing["whitening"]
    about = {
        "class_names": model.class_names,
        "preprocessing": preprocessing,
        "threshold": model.threshold,
    }
    return about | ({"known": model.known_rule.to_json()} if model.known_rule else {})
