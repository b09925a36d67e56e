"""Reads predictions and references, from files or objects, into what scoring compares."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from msmrc_jax.dataset.reading import detect_format, read_rows
from msmrc_jax.errors import InputError
from msmrc_jax.example import (
    Example,
    answer_text,
    as_list,
    clean_id,
    is_no_answer,
    references_of,
)
from msmrc_jax.formats.files import DataFile, Row, Source
from msmrc_jax.formats.names import Columns, check_columns
from msmrc_jax.formats.records import fields_of, to_example

Id = str | int | None
T = TypeVar("T")


class Prediction(NamedTuple):
    id: Id
    text: str | None
    spans: tuple[str, ...] | None = None
    failed: bool = False


class Reference(NamedTuple):
    id: Id
    texts: tuple[str, ...] | None  # None leaves the row out; empty is unanswerable
    spans: tuple[str, ...] = ()


def to_reference(example: Example, kind: str) -> Reference:
    texts = references_of(example, kind)
    spans = tuple(example.passages[index][start:end] for index, start, end in example.gold_spans)
    return Reference(example.id, texts, spans)


def load_references(
    source: Source | Iterable[Example],
    kind: str,
    format: str | None,
    columns: Columns | None,
    encoding: str | None = None,
) -> list[Reference]:
    if not isinstance(source, str | os.PathLike):
        return _numbered(to_reference(example, kind) for example in source)
    names = check_columns(columns)
    format = format or detect_format(source, columns=names, encoding=encoding)

    def convert(record: Any) -> Reference:
        fields = fields_of(record, names)
        if "question" in fields and "passages" in fields:
            return to_reference(to_example(record, names, quoref=format == "quoref"), kind)
        # The official references hold only ids and answers.
        bare = to_example(fields | {"question": "?", "passages": []}, quoref=format == "quoref")
        return to_reference(bare, kind)

    return _numbered(_converted(source, read_rows(source, format, names, encoding), convert))


def load_predictions(source: Source | Mapping[Any, str | None] | Iterable[Any]) -> list[Prediction]:
    if isinstance(source, str | os.PathLike):
        return _numbered(_converted(source, read_rows(source, None, {}), _from_record))
    if isinstance(source, Mapping):
        return [Prediction(clean_id(key), _text(text)) for key, text in source.items()]
    return _numbered(map(_from_object, source))


def span_texts(spans: Any) -> tuple[str, ...] | None:
    """The texts of spans given as strings, as records, or as objects with `.text`."""
    if spans is None:
        return None
    return tuple(
        answer_text(span.get("text") if isinstance(span, Mapping) else getattr(span, "text", span))
        for span in as_list(spans)
    )


def _from_object(answer: Any) -> Prediction:
    if isinstance(answer, Mapping):
        return _from_record(answer)
    if not (hasattr(answer, "id") and hasattr(answer, "text")):
        raise InputError(
            f"predictions must be a path, a mapping from id to text, or Answers, not {answer!r:.60}"
        )
    spans = span_texts(getattr(answer, "spans", None))
    return Prediction(clean_id(answer.id), _text(answer.text), spans)


def _from_record(record: Any) -> Prediction:
    fields = fields_of(record, {})
    record_id = clean_id(fields.get("id"))
    if record.get("error"):
        return Prediction(record_id, None, failed=True)
    if "answers" not in fields and "prediction" not in record:
        raise InputError('the prediction has no "answer"; give its text, or null to abstain')
    texts = as_list(record.get("prediction", fields.get("answers")))
    if len(texts) > 1:
        raise InputError(
            f"the prediction has {len(texts)} answers; give at most one "
            "(predictions come first, then references)"
        )
    return Prediction(
        record_id, _text(texts[0] if texts else None), span_texts(record.get("spans"))
    )


def _text(value: Any) -> str | None:
    return None if value is None or is_no_answer(text := answer_text(value)) else text


def _converted(source: Source, rows: Iterable[Row], convert: Callable[[Any], T]) -> Iterator[T]:
    for row in rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            yield convert(row.record)
        except InputError as error:
            raise InputError(f"{DataFile(source).name}:{row.line}: {error}") from None


def _numbered(items: Iterable[Any]) -> list[Any]:
    """Items without an id get their number, as records in a file do."""
    return [item._replace(id=n) if item.id is None else item for n, item in enumerate(items, 1)]
