import dataclasses

import jax
import numpy as np

import multiverse_jax as mv
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.evaluation.strangers import KnownRule
from multiverse_jax.models.classifier import variable_shapes

IMAGES = np.random.default_rng(0).integers(0, 256, (7, 16, 18, 3), np.uint8)
NAMES = ("a", 'b"', "ç")
TIED = {"model.maps": 6, "multiverse.copies": 2, "multiverse.at": "stack,head"}


def random_variables(classifier, image_shape):
    random = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key in ("std", "scale"):
            return random.uniform(0.8, 1.2, leaf.shape).astype("f4")
        fan_in = np.prod(leaf.shape[-4:-1]) if path[-1].key == "kernel" else 100
        return random.normal(0, (2 / fan_in) ** 0.5, leaf.shape).astype("f4")

    return jax.tree.map_with_path(draw, variable_shapes(classifier, image_shape))


def random_model(settings, standardize="channel"):
    config = mv.load_config("cifar10_tied", settings | {"train.convolution": "reference"})
    preprocessing = Preprocessing(16, 18, 3, 1.0, standardize, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
    variables = random_variables(mv.build_model(config, 3), IMAGES.shape[1:])
    return mv.Model(config, variables, NAMES, preprocessing, threshold=0.25)


def with_random_rule(model):
    """As training leaves a model: with a rule for unknown images."""
    width, classes = model.params["head"]["kernel"].shape[-2:]
    embeddings = np.random.default_rng(0).normal(size=(200, width))
    rule = KnownRule.fit(embeddings, np.arange(200) % classes, unit_length=False)
    return dataclasses.replace(model, known_rule=rule)
