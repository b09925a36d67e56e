"""Finds our fields among a file's own key or column names."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msmrc_jax.errors import InputError

Columns = Mapping[str, str]

# Names are compared by their letters and digits alone. A field's first name outranks its others.
_SYNONYMS = {
    "id": "id queryid questionid qid exampleid uid",
    "question": "question query questions questiontext querytext",
    "passages": "passages passage context contexts passagetext paragraph paragraphs document "
    "documents ctxs",
    "answers": "answers answer answertext reference references goldanswer goldanswers "
    "expectedanswer correctanswer referenceanswer groundtruth",
    "well_formed_answers": "wellformedanswers wellformedanswer",
    "selected": "selected isselected",
    "passage_ids": "passageids passageid",
    "gold_spans": "goldspans",
}
_NAMES = {field: names.split() for field, names in _SYNONYMS.items()}
_NUMBERED = ("passages", "answers")


def plain(name: Any) -> str:
    return re.sub(r"[\W_]+", "", str(name)).lower()


def check_columns(columns: Columns | None) -> dict[str, str]:
    """The caller's mapping from field to name, with each field spelt our way."""
    checked = {}
    for given, name in (columns or {}).items():
        field = next((field for field in _NAMES if plain(given) in _NAMES[field]), None)
        if field is None:
            raise InputError(f"--column {given}: no such field; choose from {', '.join(_NAMES)}")
        checked[field] = name
    return checked


def has_field(keys: Iterable[Any], field: str, columns: Columns) -> bool:
    return bool(_candidates(tuple(keys), field, columns.get(field)))


def find_fields(keys: Iterable[Any], columns: Columns) -> Mapping[str, tuple[Any, ...]]:
    """The keys that hold each field: one, or several such as `passage_1` and `passage_2`."""
    return _find_fields(tuple(keys), tuple(columns.items()))


@functools.lru_cache(maxsize=64)
def _find_fields(
    keys: tuple[Any, ...], chosen: tuple[tuple[str, str], ...]
) -> Mapping[str, tuple[Any, ...]]:
    columns = dict(chosen)
    taken = {key for field, name in chosen for key in _candidates(keys, field, name)}
    free = tuple(key for key in keys if key not in taken)
    fields = {}
    for field in _NAMES:
        found = _candidates(keys if field in columns else free, field, columns.get(field))
        names = [plain(key) for key in found]
        stems = {name.rstrip("0123456789") for name in names}
        listed = "," in columns.get(field, "")
        if len(set(names)) < len(names) or (len(stems) > 1 and not listed):
            raise InputError(
                f"{' and '.join(map(repr, found))} could each be the {field}; "
                f"rename one, or choose with --column {field}=NAME"
            )
        if found:
            fields[field] = found
    return fields


def _candidates(keys: tuple[Any, ...], field: str, chosen: str | None) -> tuple[Any, ...]:
    if chosen is not None and chosen in keys:
        return (chosen,) * keys.count(chosen)
    if chosen is not None and "," in chosen and field in _NUMBERED:
        return tuple(key for name in chosen.split(",") for key in _candidates(keys, field, name))
    names = _NAMES[field] if chosen is None else [plain(chosen)]
    if first := tuple(key for key in keys if plain(key) == names[0]):
        return first
    found = []
    for key in keys:
        stem = plain(key).rstrip("0123456789") if field in _NUMBERED else plain(key)
        if stem in names:
            number = plain(key)[len(stem) :]
            found.append(((len(number), number), key))
    return tuple(key for _, key in sorted(found, key=lambda pair: pair[0]))


def parse_columns(pairs: Sequence[str]) -> Columns:
    """Turns `FIELD=NAME` strings into a column mapping."""
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"column mapping {pair!r} must be FIELD=NAME, as in question=Query")
    return check_columns(dict(pair.split("=", 1) for pair in pairs))
