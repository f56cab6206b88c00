"""What to try next, from a finished run's own errors."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.reporting.intervals import interval

_HIGH_ERROR = 0.1
_FEW_IMAGES = 10_000


def advice(config: ConfigDict, result: Mapping[str, Any]) -> str:
    """For a run on the user's own images. It is empty if the errors point nowhere."""
    train, validation = result.get("train_error"), result.get("validation_error")
    if config.data.name != "custom" or train is None or validation is None:
        return ""
    # Of a few validation images, only what their interval leaves beyond doubt counts.
    least, _ = interval(validation, result["validation_examples"])
    errors = f"The error is {train:.1%} on training images and {validation:.1%} on validation ones"
    # A frozen trunk takes no augmentation, and its size is not the user's to choose.
    frozen, unfreeze = config.finetune.freeze, "let the trunk learn too, as --config=photos does"
    if train > _HIGH_ERROR and train > least / 2:
        longer = "train.steps" if config.train.steps else "train.epochs"
        larger = unfreeze if frozen else "its size"
        return f"{errors}, so the net has not learnt its own images. Raise {longer}, or {larger}."
    if least <= train + _HIGH_ERROR / 2:
        return ""
    if frozen:
        return f"{errors}, so more images should help most. You can also {unfreeze}."
    text = f"{errors}, so more images or more augmentation should help most."
    from_nothing = not (config.finetune.digest or config.distill.digest)
    if from_nothing and result["image_shape"][-1] == 3 and result["train_examples"] < _FEW_IMAGES:
        text += (
            " If these are photos, try --config=photos, which starts from a pretrained net, and "
            "keep the run with the lower validation error."
        )
    return text
