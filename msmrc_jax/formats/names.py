"""Finds our fields among a file's own key or column names."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.storage import shipped_table

Columns = Mapping[str, str]  # The user's choice, from our field to the file's name for it.
FieldKeys = Mapping[str, tuple[Any, ...]]  # The keys or columns that hold each field.


class _Names(NamedTuple):
    """What files call one field. Names are as `normalised_name` spells them.

    Attributes:
        own: Our names, which outrank the others.
        synonyms: Names of equal rank. A file that has two of them is ambiguous.
        fallbacks: Names that count only when there is no other, the best first.
        numbered: Whether the field can be spread over columns such as `passage_1` and `passage_2`.
    """

    own: list[str]
    synonyms: Sequence[str] = ()
    fallbacks: Sequence[str] = ()
    numbered: bool = False


_NAMES = shipped_table("formats/names.toml")
_FIELDS = {field: _Names(**names) for field, names in _NAMES["fields"].items()}
START_NAMES = tuple(_NAMES["start"])
PREDICTION_NAMES = tuple(_NAMES["prediction"])
PASSAGE_KEYS = _NAMES["passage"]


def normalised_name(name: Any) -> str:
    """Returns a name's letters and digits in lower case, which is how names are compared."""
    return re.sub(r"[\W_]+", "", str(name)).lower()


def lookup(record: Mapping[Any, Any], *names: str) -> Any:
    """Returns the record's value under the first of these normalised names that it has, or None."""
    key = find_key(tuple(record), names)
    return None if key is None else record[key]


@functools.lru_cache(maxsize=256)
def find_key(keys: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    """Returns the key that spells the first of these normalised names, or None."""
    by_name = {normalised_name(key): key for key in reversed(keys)}
    return next((by_name[name] for name in names if name in by_name), None)


def parse_columns(pairs: Sequence[str]) -> Columns:
    """Turns `FIELD=NAME` strings into a column mapping."""
    columns = {}
    for pair in pairs:
        field, equals_sign, name = pair.partition("=")
        if not equals_sign:
            raise InputError(f"column mapping {pair!r} must be FIELD=NAME, as in question=Query")
        columns[field] = name
    return check_columns(columns)


def check_columns(columns: Columns | None) -> dict[str, str]:
    """Returns the caller's mapping from field to name, with each field spelt our way."""
    checked = {}
    for given, name in (columns or {}).items():
        for field, names in _FIELDS.items():
            if normalised_name(given) in (*names.own, *names.synonyms):
                checked[field] = name
                break
        else:
            raise InputError(f"--column {given}: no such field; choose from {', '.join(_FIELDS)}")
    return checked


def has_field(keys: Iterable[Any], field: str, columns: Columns) -> bool:
    """Whether any key could hold the field, even if several could."""
    return bool(_candidates(tuple(keys), field, columns.get(field)))


def absent_columns(keys: Iterable[Any], columns: Columns) -> set[tuple[str, str]]:
    """Returns each field and name of the user's choice that no key matches."""
    keys = tuple(keys)
    return {
        (field, name)
        for field, chosen in columns.items()
        if chosen not in keys
        for name in (chosen.split(",") if _FIELDS[field].numbered else [chosen])
        if not _candidates(keys, field, name)
    }


def find_fields(keys: Iterable[Any], columns: Columns) -> FieldKeys:
    """Returns the keys that hold each field: one, or several such as `passage_1` and `passage_2`.

    Raises:
        InputError: If different keys could each hold the same field.
    """
    return _find_fields(tuple(keys), tuple(columns.items()))


@functools.lru_cache(maxsize=64)
def _find_fields(keys: tuple[Any, ...], choices: tuple[tuple[str, str], ...]) -> FieldKeys:
    columns = dict(choices)
    taken = {key for field, name in choices for key in _candidates(keys, field, name)}
    free_keys = tuple(key for key in keys if key not in taken)
    fields = {}
    for field in _FIELDS:
        found = _candidates(keys if field in columns else free_keys, field, columns.get(field))
        if _is_ambiguous(found, listed_by_user="," in columns.get(field, "")):
            raise InputError(
                f"{' and '.join(map(repr, found))} could each be the {field}; "
                f"rename one, or choose with --column {field}=NAME"
            )
        if found:
            fields[field] = found
    return fields


def _is_ambiguous(keys: tuple[Any, ...], listed_by_user: bool) -> bool:
    """Several keys can hold one field only as a numbered series, or if the user listed them."""
    if listed_by_user:
        return len({normalised_name(key) for key in keys}) < len(keys)
    split_names = [_split_number(key) for key in keys]
    series = {stem.removesuffix("s") for stem, _ in split_names}
    numbers = {number for _, number in split_names}
    return len(series) > 1 or len(numbers) < len(keys)


@functools.lru_cache(maxsize=256)
def _candidates(keys: tuple[Any, ...], field: str, chosen: str | None) -> tuple[Any, ...]:
    """Returns the keys of the best rank that could hold the field, in the order to read them."""
    names = _FIELDS[field]
    if chosen is None:
        return _recognised(keys, names)
    if chosen in keys:
        return (chosen,) * keys.count(chosen)
    if "," in chosen and names.numbered:
        return tuple(key for name in chosen.split(",") for key in _candidates(keys, field, name))
    same_name = _matching(keys, [normalised_name(chosen)], numbered=False)
    return same_name or _matching(keys, [normalised_name(chosen)], names.numbered)


def _recognised(keys: tuple[Any, ...], names: _Names) -> tuple[Any, ...]:
    if _matching(keys, names.own[:1], numbered=False):
        # Beside `passages`, `passage_2` continues the series, and a bare `passage` is ignored.
        series = _matching(keys, [*names.own, names.own[0].removesuffix("s")], names.numbered)
        return tuple(
            key for key in series if normalised_name(key) in names.own or _split_number(key)[1]
        )
    ranks = [[*names.own, *names.synonyms], *([name] for name in names.fallbacks)]
    for rank in ranks:
        if found := _matching(keys, rank, names.numbered):
            return found
    return ()


def _matching(keys: tuple[Any, ...], names: list[str], numbered: bool) -> tuple[Any, ...]:
    """Returns the keys that spell one of the names, and if `numbered`, those that add a number."""
    parts = {key: _split_number(key) for key in keys}
    found = [key for key in keys if (parts[key][0] if numbered else "".join(parts[key])) in names]
    return tuple(sorted(found, key=lambda key: parts[key][1].zfill(20)))


@functools.lru_cache(maxsize=1024, typed=True)
def _split_number(key: Any) -> tuple[str, str]:
    """Splits "Passage 12" into "passage" and "12"."""
    name = normalised_name(key)
    stem = name.rstrip("0123456789")
    return stem, name[len(stem) :]
