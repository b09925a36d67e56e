"""Turns one record, with whatever names and forms it has, into the arguments of an `Example`."""

import reprlib
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats import multispanqa
from msmrc_jax.formats.answers import answer_fields
from msmrc_jax.formats.names import Columns, find_fields
from msmrc_jax.formats.passages import gather_passages, read_passages
from msmrc_jax.formats.values import Id, answer_text, as_list, clean_id


def example_fields(
    record: Any,
    columns: Columns | None = None,
    *,
    default_id: int | None = None,
    format: str | None = None,
    answers_suffice: bool = False,
) -> dict[str, Any]:
    """Returns the keyword arguments for `Example`, which goes on to check them.

    Args:
        record: One question, as the file holds it.
        columns: The user's names for our fields.
        default_id: The id to give a record that has none.
        format: The layout that the user named, which settles what a record leaves in doubt.
        answers_suffice: Whether to accept a record with no question or passages, as scoring does.
    """
    columns = columns or {}
    fields = fields_of(record, columns)
    if "passages" not in fields and (gathered := gather_passages(record)) is not None:
        fields["passages"] = gathered
    if answers_suffice and ("question" not in fields or fields.get("passages") is None):
        references = fields.keys() & {"id", "answers", "well_formed_answers"}
        fields = {"question": "?", "passages": []} | {field: fields[field] for field in references}
    for field in ("question", "passages"):
        if field not in fields:
            raise InputError(
                f"no {columns.get(field, field)!r} among the fields "
                f"{', '.join(map(repr, record))[:300]}; name it with --column {field}=NAME"
            )
    if fields["passages"] is None:
        raise InputError(
            f"nothing is under {find_fields(record, columns)['passages'][0]!r}. Give each "
            "question its passage, or [] if it has none. In a table, delete a note, and put a cell "
            "that holds a line break in quotes"
        )
    if clean_id(fields.get("id")) is None:
        fields["id"] = default_id
    if fields.get("well_formed_answers") == "[]":  # How MS MARCO spells "none".
        del fields["well_formed_answers"]
    if "style" in fields:
        fields["style"] = answer_text(fields["style"], "the style").strip().lower() or None

    if multispanqa.is_split_into_words(record, fields, format):
        return multispanqa.joined_fields(fields, record.get("label"))
    fields["passages"] = read_passages(fields["passages"], record)
    return fields | answer_fields(record, fields, format)


def question_fields(record: Any, columns: Columns, *, default_id: int) -> dict[str, Any]:
    """Like `example_fields`, for a question that brings no passages since they are searched for."""
    is_bare = isinstance(record, Mapping) and "passages" not in find_fields(record, columns)
    if is_bare and "question" in find_fields(record, columns):
        record = {**record, columns.get("passages", "passages"): []}
    return example_fields(record, columns, default_id=default_id)


def fields_of(record: Any, columns: Columns) -> dict[str, Any]:
    """Returns the record's values under our names, with numbered columns gathered into lists."""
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
        fields[field] = gathered if values else None
    return fields


def id_of(record: Any, columns: Columns) -> Id | None:
    """Returns the id of a record that may be faulty, if it has a usable one."""
    try:
        return clean_id(fields_of(record, columns).get("id"))
    except InputError:
        return None
