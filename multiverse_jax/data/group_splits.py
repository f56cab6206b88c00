"""Keeping each group of related images in one split."""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from multiverse_jax.data.grouping import SHORTEST_BURST, rows_by_class
from multiverse_jax.data.sources.source import Part
from multiverse_jax.errors import UserError, listed, printable

# The share of a burst that is left out before the end that is held out.
_GAP = 0.05


def hold_out_groups(
    part: Part, fraction: float, choose: Callable[[Part], np.ndarray], spare: int
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows to hold out, and of those to leave out as a gap.

    `choose` holds out single images, and a group goes where its first image would. That is
    corrected where a class would get under half of its share or over twice it, or would not keep
    `spare` groups. A class that whole groups cannot serve gives the end of its longest burst.
    """
    _, group, sizes = np.unique(groups_of(part), return_inverse=True, return_counts=True)
    classes = rows_by_class(part)
    # A group of several classes counts for the rarest.
    by_rarity = np.concatenate(sorted(classes, key=len))
    is_first = np.zeros(len(group), bool)
    is_first[by_rarity[np.unique(group[by_rarity], return_index=True)[1]]] = True
    chosen = np.zeros(len(sizes), bool)
    chosen[group[is_first]] = choose(part.take(is_first))
    classes = [rows for rows in classes if sizes[group[rows]].max() > 1]
    for rows in classes:
        if len(own := group[rows[is_first[rows]]]):
            chosen[own] = _within_bounds(chosen[own], sizes[own], fraction, spare)
    for rows in classes:
        if chosen[group[rows]].all():
            chosen[_commonest(group[rows])] = False

    held, gap = chosen[group], np.zeros(len(group), bool)
    for rows in classes:
        share, left = fraction * len(rows), rows[~held[rows]]
        burst = left[group[left] == _commonest(group[left])]
        # What the user says is one thing is never divided.
        given = part.group_names and any(part.group_names[row] for row in part.rows[burst])
        long = len(burst) >= max(SHORTEST_BURST, len(rows) / 2)
        if held[rows].sum() < share / 4 and long and not given:
            end = len(burst) - min(max(1, round(share - held[rows].sum())), len(burst) - 2)
            held[burst[end:]] = True
            gap[burst[max(1, end - math.ceil(_GAP * len(burst))) : end]] = True
    return held, gap


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def _within_bounds(
    wanted: np.ndarray, sizes: np.ndarray, fraction: float, spare: int
) -> np.ndarray:
    """Which of a class's groups to hold out.

    >>> _within_bounds(np.array([True, True, False]), np.array([60, 20, 20]), 0.2, 1).tolist()
    [False, True, False]
    """
    share, chosen = fraction * sizes.sum(), np.zeros(len(sizes), bool)
    total, room = 0, max(len(sizes) - spare, min(1, len(sizes) - 1))
    for index in np.argsort(~wanted, kind="stable").tolist():
        needed = wanted[index] or total < share / 2
        if room and needed and total + sizes[index] <= math.ceil(2 * share) + 1:
            chosen[index], total, room = True, total + sizes[index], room - 1
    if room and not total and share >= 0.5:
        chosen[sizes.argmin()] = True
    return chosen


def without_relatives(
    splits: Mapping[str, Part], class_names: Sequence[str]
) -> tuple[Part, list[str]]:
    """For data with splits of its own: the training images that no held-out one is related to."""
    train, groups = splits["train"], {name: groups_of(part) for name, part in splits.items()}
    own = groups.pop("train")
    related = np.isin(own, np.concatenate([own[:0], *groups.values()]))
    # A class cannot do without training images.
    kept = ~np.isin(train.labels, train.labels[~related])
    names = listed([class_names[label] for label in np.unique(train.labels[kept])])
    if kept.mean() > 0.5 and len(np.unique(own[kept])) > 2 * len(np.unique(train.labels[kept])):
        raise UserError(
            f"Every training image of {names} is related to a held-out image, as when the frames "
            "of clips are split at random, so the scores would mean nothing. Give the images "
            "without splits, to have them split by group, or set --config.data.grouping=False."
        )
    warnings = []
    if len(lost := np.flatnonzero(related & ~kept)):
        name = next(name for name in groups if own[lost[0]] in groups[name])
        pair = (train, lost[0]), (splits[name], np.argmax(groups[name] == own[lost[0]]))
        files = [printable(p.short_names[p.rows[row]]) for p, row in pair if p.short_names]
        warnings.append(
            f"Left out {len(lost):,} of the {len(own):,} training images, as relatives of held-out "
            "images" + (f", such as {files[0]} (like {files[1]} in {name})" if files else "")
        )
    if kept.any():
        warnings.append(
            f"Every training image of {names} is related to a held-out image, which flatters the "
            "scores. Only images of other things, or a second recording, can give an honest figure"
        )
    return train.take(~related | kept), warnings


def shortfalls(splits: Mapping[str, Part], name: str, class_names: Sequence[str]) -> list[str]:
    """Warnings about the classes that had no whole group for the new split `name`."""
    train, held = splits["train"], splits[name]
    pairs = [set(zip(p.labels.tolist(), groups_of(p).tolist(), strict=True)) for p in (train, held)]
    warnings = []
    if cut := sorted({label for label, _ in pairs[0] & pairs[1]}):
        names = listed([class_names[label] for label in cut])
        warnings.append(
            f"Most images of {names} are one burst, so its end is the {name} split, after a gap. "
            "Only a second recording can give an honest figure"
            if name == "test" or "test" not in splits
            else f"The validation images of {names} are the end of a burst that is trained on, "
            "which flatters the validation error. More recordings would mend that"
        )
    counts, sizes = collections.Counter(label for label, _ in pairs[0]), np.bincount(train.labels)
    absent = sorted(counts.keys() - set(held.labels.tolist()))
    if lacking := [class_names[n] for n in absent if counts[n] == 1 and sizes[n] > 2]:
        warnings.append(f"No {name} images of {listed(lacking)}: too few different things")
    return warnings


def numbered_apart(splits: Mapping[str, Part]) -> dict[str, Part]:
    """With numbers that no two splits share, not even the two ends of a burst."""
    return {
        name: dataclasses.replace(part, groups=part.groups * len(splits) + index)
        for index, (name, part) in enumerate(splits.items())
        if part.groups is not None
    }


def groups_of(part: Part) -> np.ndarray:
    """For each of its rows."""
    assert part.groups is not None
    return part.groups[part.rows]
