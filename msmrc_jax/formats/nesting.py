"""Splits a record that holds several questions into one record for each."""

from collections.abc import Iterator
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats import multispanqa
from msmrc_jax.formats.answers import PARAGRAPH_ID
from msmrc_jax.formats.files import FileRecord
from msmrc_jax.formats.names import Columns, find_fields, has_field, lookup, normalised_name
from msmrc_jax.formats.values import as_list, unzipped

_QUESTION_LISTS = ("qas", "qapairs", "questions")


def split_questions(rows: Iterator[FileRecord], columns: Columns) -> Iterator[FileRecord]:
    """Yields a row for each question, at the line of the row that holds it. Most hold just one."""
    for row in rows:
        try:
            for record in [row.record] if row.fault else _questions(row.record, columns):
                yield row._replace(record=record)
        except InputError as error:
            yield row._replace(fault=str(error))


def _questions(record: Any, columns: Columns) -> Iterator[Any]:
    if not isinstance(record, dict) or not record:
        yield record
    elif _is_paragraph(record, columns):
        yield from _paragraph_questions(record, columns)
    elif has_field(record, "question", columns):
        yield from unzipped(record) if _is_table(record, columns) else [record]
    elif _is_article(record, columns):
        for paragraph in record["paragraphs"]:
            yield from _questions(paragraph, columns)
    elif all(_holds_questions(value, columns) for value in record.values()):  # Records by id.
        for key, value in record.items():
            for question in _questions(value, columns):
                lacks_id = isinstance(question, dict) and not has_field(question, "id", columns)
                yield question | {"id": key} if lacks_id else question
    elif record.keys() != {"header"}:  # MRQA's first line describes the file.
        yield record


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_article(record: dict[str, Any], columns: Columns) -> bool:
    paragraphs = record.get("paragraphs")
    return isinstance(paragraphs, list) and all(
        _holds_questions(paragraph, columns) for paragraph in paragraphs
    )


def _holds_questions(value: Any, columns: Columns) -> bool:
    if not isinstance(value, dict):
        return False
    return has_field(value, "question", columns) or _is_paragraph(value, columns)


def _is_paragraph(record: dict[str, Any], columns: Columns) -> bool:
    """Whether this is like `{"context": ..., "qas": [...]}`, with no question of its own."""
    if "qas" not in record and not _is_objects(lookup(record, *_QUESTION_LISTS)):
        return False
    others = [key for key in record if normalised_name(key) not in _QUESTION_LISTS]
    return not has_field(others, "question", columns)


def _paragraph_questions(paragraph: dict[str, Any], columns: Columns) -> Iterator[Any]:
    """Yields each of the paragraph's questions, with a copy of its passage."""
    is_squad = "context" in paragraph and "passages" not in columns
    passage_keys = ["context"] if is_squad else find_fields(paragraph, columns).get("passages", ())
    shared = {key: paragraph[key] for key in passage_keys}
    if "context_id" in paragraph:
        shared[PARAGRAPH_ID] = paragraph["context_id"]
    for question in as_list(lookup(paragraph, *_QUESTION_LISTS)):
        yield question | shared if isinstance(question, dict) else question


def _is_table(record: dict[str, Any], columns: Columns) -> bool:
    """Whether every value is a column, as in `{"question": [...], "context": [...]}`."""
    if not all(isinstance(value, list) for value in record.values()):
        return False
    if len({len(value) for value in record.values()}) > 1 or multispanqa.has_tags(record):
        return False
    # MultiSpanQA's lists of words have no answers beside them.
    return has_field(record, "answers", columns) or not all(
        multispanqa.could_be_words(column) for column in record.values()
    )
