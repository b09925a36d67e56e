"""Checks and converts single values, as files and callers give them: texts, answers and ids."""

import json
import math
import numbers
import reprlib
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from msmrc_jax.errors import InputError

MAX_PASSAGE_CHARS = 2_000_000
MAX_TEXT_CHARS = 100_000  # For a question, an answer or an id.
# How long a data set's answers are.
STYLES = ("short", "long")

# What identifies a question or a passage: any JSON value but null, or a UUID.
Id = str | int | float | bool | list[Any] | tuple[Any, ...] | dict[str, Any] | uuid.UUID

_FLAGS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "n"], False),
    **dict.fromkeys(["-1", "-1.0", "none", "nan", ""], None),
}


def as_list(value: Any) -> list[Any]:
    """Returns the items of a list. None has no items, and anything else, even a string, is one."""
    if value is None:
        return []
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def unzipped(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Turns a list under each key into a list of objects, as long as the shortest."""
    rows = zip(*map(as_list, columns.values()), strict=False)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def checked_text(value: Any, name: str, limit: int = MAX_TEXT_CHARS) -> str:
    """Returns `value` if it is valid text within the limit. The error calls it `name`."""
    if not isinstance(value, str):
        found = "null" if value is None else reprlib.repr(value)
        raise InputError(f"{name} is {found}; it must be text")
    if len(value) > limit:
        raise InputError(f"{name} has {len(value):,} characters; the limit is {limit:,}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"{name} has a lone surrogate or an undecodable byte at character {error.start} "
                f"({value[error.start]!a}); remove it, save the text as UTF-8, or give the "
                "file's --encoding"
            ) from None
    return value


def clean_flag(value: Any, name: str) -> bool | None:
    """Reads true or false in any usual spelling. A blank or -1 is unknown, and gives None."""
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise InputError(f"`{name}` is {reprlib.repr(value)}; use true or false") from None


def clean_id(value: Any) -> Id | None:
    """Returns an id as it was given, or None if it is blank."""
    if value is None or isinstance(value, bool | uuid.UUID):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):  # pandas stores a column of whole numbers with gaps as floats.
        if value.is_integer():
            return int(value)
        return float(value) if math.isfinite(value) else answer_text(value) or None
    if isinstance(value, str):
        return value if checked_text(value, "an id").strip() else None
    try:
        checked_text(json.dumps(value, ensure_ascii=False, sort_keys=True), "an id")
    except (TypeError, RecursionError):
        raise InputError(f"an id is {reprlib.repr(value)}; give a JSON value or a UUID") from None
    return value


def id_key(value: Id | None) -> str:
    """Returns the text by which ids match: 7 matches "7", and an object's keys have no order."""
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    return str(value)


def json_ready(value: Any) -> Any:
    """Returns a value that JSON can hold. A UUID or a date becomes text, and NaN null."""
    if isinstance(value, Mapping):
        return {json_ready(str(key)): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers, as retrievers give their scores.
        return json_ready(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="replace").decode()


def answer_text(value: Any, name: str = "an answer") -> str:
    """Returns an answer as text, since files often hold a number or a boolean in its place."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, numbers.Number):
        return str(value).removesuffix(".0")
    return checked_text(value, name)


def is_no_answer(text: str) -> bool:
    """Whether the text is MS MARCO's "No Answer Present."."""
    return text.strip().rstrip(".").lower() == "no answer present"


def clean_answers(value: Any) -> tuple[str, ...] | None:
    """Returns the reference texts: none if unanswerable, and None if absent or all blank."""
    if value is None:
        return None
    given = [answer_text(item) for item in as_list(value)]
    if not given or any(is_no_answer(text) for text in given):
        return ()
    return tuple(text for text in given if text.strip()) or None
