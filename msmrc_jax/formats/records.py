"""Turns one record, in any row layout, into an Example."""

import reprlib
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example, as_list, clean_id
from msmrc_jax.formats import marked
from msmrc_jax.formats.names import Columns, find_fields, plain

_PASSAGE_KEYS = {
    **dict.fromkeys(["text", "passagetext", "passage", "content", "context"], "text"),
    **dict.fromkeys(["id", "passageid"], "id"),
    **dict.fromkeys(["selected", "isselected"], "selected"),
}


def fields_of(record: Any, columns: Columns) -> dict[str, Any]:
    """The record's values under our names, with numbered columns gathered into lists."""
    if not isinstance(record, Mapping):
        raise InputError(f"the record is {reprlib.repr(record)}; it must be an object with fields")
    fields = {}
    for field, keys in find_fields(record, columns).items():
        if len(keys) == 1:
            fields[field] = record[keys[0]]
            continue
        values = [record[key] for key in keys]
        while values and values[-1] in (None, ""):
            values.pop()
        # An inner gap stays as a blank, so that a span's passage index matches its column.
        gathered = [item for value in values for item in as_list("" if value is None else value)]
        fields[field] = gathered if values or field == "passages" else None
    return fields


def id_of(record: Any, columns: Columns) -> str | int | None:
    """The id of a record that may be faulty, if it has a usable one."""
    try:
        return clean_id(fields_of(record, columns).get("id"))
    except InputError:
        return None


def to_example(
    record: Any, columns: Columns | None = None, number: int | None = None, quoref: bool = False
) -> Example:
    """`number` stands in for a missing id. With `quoref`, listed answers are parts of one."""
    fields = fields_of(record, columns or {})
    for field in ("question", "passages"):
        if field not in fields:
            raise InputError(
                f"no {(columns or {}).get(field, field)!r} among the fields "
                f"{', '.join(map(repr, record))[:300]}; name it with --column {field}=NAME"
            )
    if clean_id(fields.get("id")) is None:
        fields["id"] = number
    if fields.get("well_formed_answers") == "[]":  # how MS MARCO spells "none"
        del fields["well_formed_answers"]

    if marked.is_tagged(fields):
        return Example(**fields | marked.from_tags(fields, record.get("label")))
    fields["passages"] = passages = _passages(fields["passages"])
    if record.get("answer_start") is not None and isinstance(fields.get("answers"), str):
        fields["answers"] = {"text": fields["answers"], "answer_start": record["answer_start"]}
    if marked.has_offsets(fields.get("answers")):
        quoref = quoref or record.keys() == marked.QUOREF_EXPORT_KEYS
        return marked.with_offsets(fields, quoref)
    if record.get("is_impossible") is True:
        fields["answers"] = []
    elif fields.get("answers") == [] and _is_hidden(passages):
        fields["answers"] = None
    return Example(**fields)


def _passages(value: Any) -> list[Any] | None:
    if value is None:
        return None
    if isinstance(value, Mapping) and isinstance(_renamed(value).get("text"), list):
        columns = {name: as_list(column) for name, column in _renamed(value).items() if column}
        if len({len(column) for column in columns.values()}) > 1:
            raise InputError("the lists in `passages` differ in length; give one item a passage")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [_renamed(item) if isinstance(item, Mapping) else item for item in as_list(value)]


def _renamed(passage: Mapping[str, Any]) -> Mapping[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in passage.items():
        name = _PASSAGE_KEYS.get(key.replace("_", "")) or _PASSAGE_KEYS.get(plain(key))
        if name and (key == name or name not in renamed):
            renamed[name] = value
    return renamed if "text" in renamed else passage


def _is_hidden(passages: list[Any] | None) -> bool:
    """Hugging Face's test split has empty answers, and only flags of -1 say they are withheld."""
    return any(isinstance(item, Mapping) and item.get("selected") == -1 for item in passages or [])
