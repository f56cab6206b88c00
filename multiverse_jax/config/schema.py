"""Every config field, once: its default, its rule, its meaning and its part in a run's identity.

A default may change, since a stored run keeps its own values. A new field also needs a line in
`migrations.py`, with the value that describes the runs which were stored without it.
"""

import functools
import inspect
import re
from collections.abc import Iterable
from typing import Any

from multiverse_jax import rules
from multiverse_jax.data.balancing import PARTLY
from multiverse_jax.data.preprocessing import FITS, FULL_RANGE
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.names import TRUNK_NAME, class_of, trunk_fields
from multiverse_jax.rules import AUTO, BOOLEAN, Field, Rule, one_of, or_auto, real, whole

_LARGEST_SIDE = 1024
_SIDE = whole(1, _LARGEST_SIDE)


def _data_name(value: Any) -> str:
    if not re.fullmatch(r"digits|svhn|cifar10|cifar100|custom|tfds:.+", str(value)):
        raise ValueError(value)
    return value


def _image_size(value: Any) -> int | str:
    """
    >>> _image_size("32"), _image_size("32 × 20"), _image_size("8x8")
    (32, '32x20', 8)
    """
    sides = re.split(r"[xX×]", value) if isinstance(value, str) else [value]
    if len(sides) == 1:
        return _SIDE.convert(value)
    # Images that all have one size keep it, however large, and the run stores that choice.
    height, width = map(whole(1, 2**16).convert, sides)
    return height if height == width <= _LARGEST_SIDE else f"{height}x{width}"


_IMAGE_SIZE = or_auto(Rule(f"{_SIDE.expected}, or a height and a width such as 32x20", _image_size))


def _pixel_range(value: Any) -> tuple[int, int]:
    ends = (
        re.findall(r"[^\s,()\[\]]+", re.sub(r"(?<=\d)-", ",", value))
        if isinstance(value, str)
        else value
    )
    if not isinstance(ends, list | tuple):
        raise ValueError(value)
    low, high = map(whole(*FULL_RANGE).convert, ends)
    if low >= high:
        raise ValueError(value)
    return low, high


def _balanced(value: Any) -> bool | str:
    return PARTLY if str(value).lower() == PARTLY else BOOLEAN.convert(value)


def _chosen(rule: Rule, help: str) -> Field:
    return Field(AUTO, or_auto(rule, amount=False), help)


def _choices(value: Any) -> tuple[tuple[str, Any, str], ...]:
    rows = rules.PLAIN.convert(value)
    if not (isinstance(rows, tuple) and all(isinstance(r, tuple) and len(r) == 3 for r in rows)):
        raise ValueError(value)
    return rows


def _source(rule: Rule, help: str) -> Field:
    """A path or a name that leads to images or weights, whose digest stands for it."""
    return Field("", rule, help, "content", private=True)


def _reading(help: str) -> Field:
    return Field("", rules.TEXT, help, "content")


SCHEMA = {
    "name": Field("run", rules.TEXT, "The start of the default run folder's name.", "none"),
    "seed": Field(
        0,
        whole(0),
        "Decides the initial weights, the order of batches, augmentation, dropout and the copies "
        "that each step trains. It does not affect the splits or the verification pairs.",
    ),
    "choices": Field(
        (),
        Rule("rows of a field, a value and a reason", _choices),
        "Filled in by training: each value that it chose, and why.",
        "none",
    ),
    "origin": Field(
        "",
        rules.PATH,
        "Filled in on loading a run's `config.json`: the folder in which that run resumes.",
        "none",
        private=True,
    ),
    "data.name": Field(
        "digits",
        Rule("digits, svhn, cifar10, cifar100, custom or tfds:NAME", _data_name),
        "`digits`, `svhn`, `cifar10`, `cifar100`, `tfds:NAME`, or `custom` for your own images.",
        "content",
    ),
    "data.path": _source(
        rules.PATH,
        "Your own images (a folder, a table or an archive), or your copy of a named set.",
    ),
    "data.cache_dir": Field("", rules.PATH, "Another folder for the cache.", "none", private=True),
    "data.path_column": _reading("A table's column of image paths."),
    "data.label_column": _reading("A table's column of labels."),
    "data.split_column": _reading("A table's column of splits."),
    "data.image_folder": _reading("The folder that a table's paths start from."),
    "data.class_depth": Field(
        0,
        whole(0, 16),
        "How many levels down the class folders are. 0 takes the first level, and stops if those "
        "folders do not look like classes.",
        "content",
    ),
    "data.full_class_names": Field(
        False, BOOLEAN, "Name a class by all its levels, as `north/cat`.", "content"
    ),
    "data.skip_masks": Field(True, BOOLEAN, "Leave out masks that lie beside photos.", "content"),
    "data.merge_spellings": Field(
        True,
        BOOLEAN,
        "Take labels that differ only in case or in invisible characters as one class.",
        "content",
    ),
    "data.folder_splits": Field(
        True,
        BOOLEAN,
        "If a table names no splits, take them from its images' folders, such as `test/`.",
        "content",
    ),
    "data.extra": Field(False, BOOLEAN, "Train on SVHN's `extra` images too."),
    "data.skip_damaged": Field(False, BOOLEAN, "Leave out unreadable images.", "content"),
    "data.validation_fraction": Field(
        0.1,
        rules.FRACTION,
        "The share of the training images to validate on, if the data has no such split. At 0 "
        "the run does not validate, even if it has one.",
    ),
    "data.test_fraction": Field(
        0.2, rules.FRACTION, "The share to test on, if the data has no test split."
    ),
    "data.grouping": Field(
        True, BOOLEAN, "Keep related images of your own data in one split.", "content"
    ),
    "data.group_column": _reading("A table's column whose equal values mark related images."),
    "data.group_pattern": _reading(
        "A regular expression. Images are related if its first group finds the same text in their "
        "paths, which start at the folder that holds them all."
    ),
    "data.skip_learnt": Field(
        True,
        BOOLEAN,
        "Score on no image or target class that the starting model or the teacher has learnt.",
        "content",
    ),
    "data.train_limit": Field(
        0,
        whole(0),
        "If above 0, train on only this many images. A larger limit includes a smaller one's.",
    ),
    "data.image_size": Field(
        AUTO,
        _IMAGE_SIZE,
        "The side of the square that images are resized to, or a height and a width, as `32x20`.",
        "content",
    ),
    "data.largest_size": Field(
        0,
        whole(0, _LARGEST_SIDE),
        "If above 0, `auto` chooses no more pixels than a square of this side has.",
        "none",
    ),
    "data.pixels": Field(
        0,
        whole(0, _LARGEST_SIDE**2),
        "If above 0, `auto` chooses about this many pixels, whatever the images' size.",
        "none",
    ),
    "data.square": Field(
        False,
        BOOLEAN,
        "If images must be resized, `auto` chooses a square, and `largest_size` limits each side.",
        "none",
    ),
    "data.channels": Field(AUTO, or_auto(one_of(1, 3)), "1 for grey, or 3 for colour.", "content"),
    "data.detect_grey": Field(
        True, BOOLEAN, "For `channels=auto`, colour files that show no colour are grey.", "none"
    ),
    "data.crop": Field(
        1.0,
        real("a fraction above 0 and at most 1", lambda x: 0 < x <= 1),
        "The central fraction of each side that is kept.",
    ),
    "data.fit": _chosen(
        one_of(*FITS),
        "For a picture of another aspect ratio: `crop` keeps its centre, `pad` adds black on two "
        "sides, and `stretch` distorts it.",
    ),
    "data.pixel_range": _chosen(
        Rule("a low and a higher level from 0 to 65535, such as 0,4095", _pixel_range),
        "The levels of a 16-bit file that become black and white.",
    ),
    "data.colour_profiles": Field(
        True, BOOLEAN, "Convert pictures that have a colour profile to sRGB.", "content"
    ),
    "data.standardize": Field(
        "channel",
        one_of("channel", "image"),
        "By the training images' mean and deviation in each `channel`, or by each `image`'s own.",
    ),
    "data.whiten": Field(False, BOOLEAN, "Whiten the standardised images by a ZCA filter."),
    "data.orientations": Field(
        1,
        one_of(1, 4, 8),
        "At 4, each class turned by 90°, 180° and 270° gives three more, and at 8 so do their "
        "mirror images. An epoch takes no more steps, and errors are of upright images.",
    ),
    "data.target_classes": Field(
        (), rules.CLASSES, "Classes to hold out as the target, as `fox,owl` or `90-99`."
    ),
    "data.tuning_classes": Field(
        (), rules.CLASSES, "Classes to hold out and score in the target's place."
    ),
    "data.target_path": _source(rules.PATH, "A target with a folder for each class."),
    "data.target_crop": Field(
        0.0,
        real("a fraction from 0 to 1", lambda x: 0 <= x <= 1),
        "If above 0, the target's own `crop`.",
    ),
    "data.pairs": _source(rules.PATH, "A file of the target's pairs to score."),
    "augment.flip": Field(
        False, or_auto(BOOLEAN, amount=False), "Mirror half of the images, left to right."
    ),
    "augment.warp": Field(
        0.0,
        real("a number from 0 to 0.3", lambda x: 0 <= x <= 0.3),
        "Move, zoom and turn the middle of images, each by up to this share of half their side. "
        "The edges stay in place, so nothing is cut off.",
    ),
    "augment.shift": Field(
        0, whole(0), "Move images by up to this many pixels, and fill in the mean colour."
    ),
    "augment.resized_crop": Field(
        0.0,
        rules.RATE,
        "If above 0, crop at random from the whole picture, down to this share of the usual "
        "crop's area, and stretch by up to 4:3.",
    ),
    "augment.rotate": Field(
        0.0,
        real("degrees from 0 to 180", lambda x: 0 <= x <= 180),
        "Turn images by up to this many degrees.",
    ),
    "augment.distort": Field(
        0.0,
        rules.FRACTION,
        "Move, stretch, shear and bend images, each by up to this share of half their side.",
    ),
    "augment.colour": Field(
        0.0,
        or_auto(rules.FRACTION, amount=False),
        "Change saturation and contrast by up to this share, and brightness by up to this many "
        "standard deviations.",
    ),
    "augment.erase": Field(
        0.0, rules.RATE, "The share of images in which a box of 2 to 25% of the area is blanked."
    ),
    "augment.mixup": Field(
        0.0,
        rules.NON_NEGATIVE,
        "α. If above 0, blend each image and label with another, by a share from Beta(α, α).",
    ),
    "model.name": Field("recursive", TRUNK_NAME, "The trunk, which brings fields of its own."),
    "head.cosine_scale": Field(
        0.0,
        rules.NON_NEGATIVE,
        "If above 0, a logit is this times the cosine of the embedding and the class's weights. "
        "Such a head has no bias and no copies.",
    ),
    "finetune.model": _source(rules.MODEL, "The model whose trunk to start from."),
    "finetune.warm_start": _source(
        rules.MODEL,
        "Otherwise, a model that starts the config's own trunk as far as its weights fit. It is "
        "not used for another `model.name`, or for a trunk with copies.",
    ),
    "finetune.digest": Field("", rules.TEXT, "Filled in by training: a hash of that model."),
    "finetune.freeze": Field(False, BOOLEAN, "Train only the embedding and the head."),
    "finetune.fixed": Field(
        (),
        rules.ANY_NAMES,
        "The starts of the names of layers that do not learn, as `stem,block0`.",
    ),
    "finetune.keep_statistics": Field(
        False, BOOLEAN, "Keep the starting model's batch-norm statistics, and use no dropout."
    ),
    "finetune.fit_head": Field(
        False,
        BOOLEAN,
        "Start from the head that a logistic regression fits to up to 10,000 images. It cannot "
        "have copies or a cosine scale.",
    ),
    "distill.teacher": _source(rules.MODEL, "A trained model to learn from."),
    "distill.teacher_config": _source(rules.TEXT, "Otherwise, the config to train one by first."),
    "distill.only_with_images": Field(
        False, BOOLEAN, "Train that teacher only if there are unlabelled images."
    ),
    "distill.check": Field(
        True,
        BOOLEAN,
        "Drop a teacher once its student does better, and train none that cannot help.",
    ),
    "distill.spare_teacher": Field(
        False, BOOLEAN, "Filled in by training: whether `teacher_config` is left untrained."
    ),
    "distill.images": _source(
        rules.PATH, "A folder of unlabelled images, searched with its subfolders."
    ),
    "distill.digest": Field("", rules.TEXT, "Filled in by training: a hash of both."),
    "distill.temperature": Field(2.0, rules.POSITIVE, "Divides both models' logits in the loss."),
    "distill.label_share": Field(
        0.5, rules.RATE, "The label's share of a labelled image's target."
    ),
    "match.model": _source(
        rules.MODEL, "A model whose embedding's principal components this embedding also learns."
    ),
    "match.image_size": Field(
        AUTO, _IMAGE_SIZE, "The size at which it sees the run's images; by default its own."
    ),
    "match.weight": Field(32.0, rules.POSITIVE, "Multiplies the mean squared difference."),
    "match.digest": Field("", rules.TEXT, "Filled in by training: a hash of that model and size."),
    "chip.flash": Field(
        0, rules.BYTES, "If above 0, the net is made to fit this much flash as plain C."
    ),
    "chip.ram": Field(
        0, rules.BYTES, "If above 0, the C and its input image are made to fit this RAM."
    ),
    "multiverse.copies": Field(1, whole(1, 256), "k. At 1 the network is an ordinary one."),
    "multiverse.penalty": Field(
        3e-3, rules.NON_NEGATIVE, "λ, which weighs a sum over all columns and pairs of copies."
    ),
    "multiverse.at": Field(
        ("head",), rules.NAMES, "The layers with copies: `head`, `embedding` or the trunk's."
    ),
    "multiverse.scale_head_rate": Field(
        True, BOOLEAN, "Under SGD, if only the head has copies, give it k times the rate."
    ),
    "multiverse.divide_decay": Field(
        "head",
        one_of("none", "head", "all"),
        "If only the head has copies, divide the weight decay of `none`, the `head` or `all` by k.",
    ),
    "train.epochs": Field(
        20,
        or_auto(whole(1, 10**6)),
        "Passes over the shuffled images. Each skips those that do not fill a last batch.",
    ),
    "train.budget": Field(
        120_000, whole(1), "About how many images `train.epochs=auto` should see.", "none"
    ),
    "train.steps": Field(0, whole(0), "If above 0, the run's length, in place of the epochs."),
    "train.batch_size": Field(
        128, or_auto(whole(1)), "The images in a step, over all devices and hosts."
    ),
    "train.balanced": _chosen(
        Rule(f"True, False or {PARTLY}", _balanced),
        "`True` draws equally often from all classes. `partly` draws in proportion to the roots of "
        "their sizes, and `calibrate` then restores their true shares.",
    ),
    "train.optimizer": Field("sgd", one_of("sgd", "adamw"), "`sgd`, with momentum, or `adamw`."),
    "train.learning_rate": Field(
        0.128, rules.POSITIVE, "The rate after the warm-up, for a loss averaged over the batch."
    ),
    "train.schedule": Field(
        "linear",
        one_of("constant", "linear", "cosine", "steps"),
        "`constant` keeps that rate, `linear` and `cosine` lower it to 0, and `steps` multiplies "
        "it by 0.2 at 2/3 and at 8/9 of the way.",
    ),
    "train.warmup_steps": Field(
        300, whole(0), "The rate first rises over this many steps, or at most a third of the run."
    ),
    "train.momentum": Field(0.9, rules.FRACTION, "The momentum of SGD and Muon, and AdamW's β₁."),
    "train.muon_rate": Field(
        0.0,
        rules.NON_NEGATIVE,
        "If above 0, Muon, which sets an update's singular values near 1, trains the trunk's "
        "kernels of over 4 input channels at this rate.",
    ),
    "train.label_smoothing": Field(
        0.0, rules.FRACTION, "The share of each label that is spread over all classes."
    ),
    "train.tied_power": Field(
        0.0,
        rules.NON_NEGATIVE,
        "The gradient of the `recursive` trunk's L tied layers is divided by L to this power, "
        "before clipping. At 0 it is the sum of their gradients, and at 1 the mean.",
    ),
    "train.clip_norm": Field(
        1.0, rules.NON_NEGATIVE, "If above 0, the gradient's largest norm, before weight decay."
    ),
    "train.weight_decay": Field(
        0.0,
        rules.NON_NEGATIVE,
        "For kernels only. SGD adds it to the gradient, and AdamW applies it to the weights.",
    ),
    "train.average": Field(
        0.0,
        rules.FRACTION,
        "If above 0, validate and keep a moving average of the weights with this decay, as 0.99.",
    ),
    "train.calibrate": _chosen(
        BOOLEAN,
        "Divide the logits, in exports too, by the temperature that best fits the validation "
        "images. It takes at least 10. A temperature changes no predicted class.",
    ),
    "train.prefer_later": Field(
        False,
        BOOLEAN,
        "Keep later weights, unless earlier ones lead in validation by more than chance.",
    ),
    "train.precision": Field(
        "float32",
        one_of("float32", "bfloat16"),
        "With `bfloat16` the trunk trains in that type. Weights, head and scoring stay float32.",
    ),
    "train.convolution": Field(
        "auto",
        one_of("auto", "reference"),
        "`auto` takes the fastest path on each machine, and `reference` always `lax.conv`.",
    ),
    "train.feed": Field(
        "auto",
        one_of("auto", "device", "stream"),
        "Keep the images on each `device`, or `stream` them from the cache. `auto` streams if "
        "they do not fit, and several hosts always do.",
        "none",
    ),
    "train.checkpoint_every": Field(1000, whole(1), "The steps between checkpoints.", "none"),
    "train.log_every": Field(50, whole(1), "The steps that a line of the log averages.", "none"),
}


def model_fields(trunk_name: str, stored: Iterable[tuple[str, Any]] = ()) -> dict[str, Field]:
    """The fields of the `model` section but its name.

    Of a trunk whose class is not at hand, all that is known is the `stored` names and values.
    """
    if module := class_of(trunk_name):
        own = _fields_of_class(module)
    else:
        own = {key: Field(rules.PLAIN.checked(key, value), rules.PLAIN) for key, value in stored}
        own.pop("name", None)
    width = TRUNKS[trunk_name].default_embedding if trunk_name in TRUNKS else 0
    embedding = Field(width, whole(0, 10**6), "If above 0, the width of the embedding.")
    return own | {"embedding": embedding}


def fields_for(trunk_name: str, stored: Iterable[tuple[str, Any]] = ()) -> dict[str, Field]:
    """All fields of a config with this trunk, by dotted name."""
    own = model_fields(trunk_name, stored)
    return SCHEMA | {f"model.{key}": field for key, field in own.items()}


def identity_of(name: str) -> str:
    """A field's part in a run's identity. The values of all a trunk's fields count."""
    return SCHEMA[name].identity if name in SCHEMA else "value"


@functools.lru_cache(maxsize=64)
def _fields_of_class(module: type) -> dict[str, Field]:
    """With what the "Attributes" section of its docstring says of each."""
    section = (inspect.getdoc(module) or "").partition("Attributes:\n")[2]
    helps = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE))
    return {
        key: Field(field.default, field.rule, " ".join(helps.get(key, "").split()))
        for key, field in trunk_fields(module).items()
    }
