"""The column that says which thing each image shows, such as a patient or a lesion."""

import collections
from collections.abc import Sequence

from multiverse_jax.data.sources.named_files import NO_LABEL, PERHAPS_NO_LABEL, gist, label_key
from multiverse_jax.data.sources.source import Hints, words_of
from multiverse_jax.data.sources.tables.cells import Column, Table
from multiverse_jax.data.sources.tables.columns import given_column
from multiverse_jax.errors import UserError

_ID_WORDS = frozenset(
    {"id", "uid", "uuid", "no", "nr", "num", "number", "idx", "index", "instance"}
)
# Under these headings, each value is one individual or one recording.
_INDIVIDUALS = frozenset(
    {"patient", "participant", "person", "individual", "donor", "writer", "signer"}
    | {"video", "clip", "burst", "recording"}
)
# Under these it may also be a kind of thing, as "tomato" is under "plant".
_THINGS = frozenset(
    {"lesion", "subject", "case", "study", "series", "exam", "scan", "slide", "specimen", "sample"}
    | {"animal", "plant", "leaf", "tree", "object", "item", "product", "part", "tile", "wafer"}
    | {"scene", "sequence", "seq", "track", "session", "observation", "encounter", "group"}
)
# What unrelated things have in common: their kind, and where, when and by whom they were seen.
_CIRCUMSTANCES = frozenset(
    {"class", "label", "category", "subcategory", "target", "type", "kind", "species", "breed"}
    | {"genus", "family", "taxon", "dx", "diagnosis", "disease", "grade", "colour", "color"}
    | {"age", "sex", "gender", "race", "ethnicity", "date", "time", "day", "week", "month", "year"}
    | {"hospital", "clinic", "site", "center", "centre", "institution", "lab", "ward", "provider"}
    | {"location", "region", "country", "city", "source", "dataset", "domain", "batch", "license"}
    | {"camera", "cam", "device", "scanner", "machine", "sensor", "view", "pose", "frame", "slice"}
    | {"user", "author", "photographer", "annotator", "rater", "reader", "doctor", "operator"}
    | {"fold", "split", "image", "img", "photo", "shot", "file", "row"}
)
_UNKNOWN = NO_LABEL | PERHAPS_NO_LABEL | {"unknown", "-1"}
_FEWEST_EVIDENT, _FEWEST_LIKELY = 3, 10


def group_columns(
    tables: Sequence[Table], free: Sequence[Column], labels: Sequence[str], hints: Hints
) -> list[Column | None]:
    """For each table, the config's column of groups, or else one of the first table's `free` ones.

    `labels` are those of all the tables' rows.
    """
    for given in given_column(tables[0], "group", hints):
        if given in free and any(map(group_name, given.cells)):
            return _namesakes(given, tables)
        if hints.binding:
            raise UserError(
                f"data.group_column is {given}, but in {tables[0].path} that column is empty, or "
                "gives the paths, labels or splits. Name the one that says what each image shows."
            )
    best: list[Column | None] = [None] * len(tables)
    best_rank = (False, 0)
    for column in free if hints.grouping else ():
        evident = _is_evident(column.heading)
        if evident or _is_likely(column):
            columns = _namesakes(column, tables)
            names = [n for t, c in zip(tables, columns, strict=True) for n in names_in(t, c)]
            tied = _tied(names, labels, _FEWEST_EVIDENT if evident else _FEWEST_LIKELY)
            # A patient's lesions are related too, so the column that ties most images wins.
            if tied and (evident, tied) > best_rank:
                best, best_rank = columns, (evident, tied)
    return best


def names_in(table: Table, column: Column | None) -> list[str]:
    if column is None:
        return [""] * len(table.lines)
    names = {cell: group_name(cell) for cell in set(column.cells)}
    return [names[cell] for cell in column.cells]


def group_name(cell: str) -> str:
    """The same however it was typed or saved, and empty if the thing is not known.

    >>> [group_name(cell) for cell in ("007", "7.0", "Pat_7", "N/A")]
    ['7', '7', 'pat 7', '']
    """
    return "" if cell in _UNKNOWN or cell.lower() in _UNKNOWN else gist(label_key(cell))


def _namesakes(column: Column, tables: Sequence[Table]) -> list[Column | None]:
    def is_namesake(other: Column) -> bool:
        return other.key == column.key and bool(column.key or other.number == column.number)

    return [column, *(next(filter(is_namesake, table.columns), None) for table in tables[1:])]


def _subject_of(heading: str) -> tuple[list[str], bool]:
    """A heading's words without those such as "id", and whether it has those."""
    words = words_of(heading.replace("ID", "Id"))
    for stem in [word[:-2] for word in words[-1:] if word.endswith("id")]:
        words[-1:] = [stem, "id"] if stem in _INDIVIDUALS | _THINGS else words[-1:]
    return [word for word in words if word not in _ID_WORDS], not _ID_WORDS.isdisjoint(words)


def _is_evident(heading: str) -> bool:
    """
    >>> [_is_evident(h) for h in ("PatientID", "lesion_id", "video name", "lesion", "patient_age")]
    [True, True, True, False, False]
    """
    words, numbered = _subject_of(heading)
    if numbered:
        known = _INDIVIDUALS | _THINGS
        return bool(words) and words[-1] in known and _CIRCUMSTANCES.isdisjoint(words)
    return bool(words) and words[0] in _INDIVIDUALS and words[1:] in ([], ["name"], ["code"])


def _is_likely(column: Column) -> bool:
    """Whether it numbers things, under a heading such as "lesion" or "cow_id"."""
    words, _ = _subject_of(column.heading)
    has_id = "id" in words_of(column.heading) and _CIRCUMSTANCES.isdisjoint(words)
    if not has_id and not (len(words) == 1 and words[0] in _THINGS):
        return False
    names = set(map(group_name, set(column.cells))) - {""}
    return 2 * sum(any(map(str.isdigit, name)) for name in names) > len(names)


def _tied(names: Sequence[str], labels: Sequence[str], fewest: int) -> int:
    """How many images repeat a thing. 0 if the things are too few, or are just the classes."""
    pairs = collections.Counter(pair for pair in zip(labels, names, strict=True) if pair[1])
    things = len({name for _, name in pairs})
    commonest = {label: count for (label, _), count in reversed(pairs.most_common())}
    is_label = sum(commonest.values()) > 0.9 * pairs.total()
    return 0 if things < fewest or is_label else pairs.total() - things
