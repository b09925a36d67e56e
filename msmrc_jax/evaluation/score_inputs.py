"""Reads predictions and references, from files or objects, into what scoring compares."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from msmrc_jax.dataset.reading import DataReader, until_fault
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import abstains
from msmrc_jax.example import Example, references_of
from msmrc_jax.formats import names
from msmrc_jax.formats.answers import NO_ANSWER_WORDS
from msmrc_jax.formats.files import Source
from msmrc_jax.formats.records import example_fields, fields_of
from msmrc_jax.formats.values import Id, answer_text, as_list, clean_id
from msmrc_jax.text.words import terms


class Prediction(NamedTuple):
    """A system's answer. `text` is None if it abstained, or if it `failed` on the record."""

    id: Id | None
    text: str | None
    spans: tuple[str, ...] = ()
    failed: bool = False

    def spans_to_score(self) -> tuple[str, ...]:
        """An answer that lists no spans is one span. A comma between two spans is none."""
        return () if self.text is None else tuple(filter(terms, self.spans)) or (self.text,)


class Reference(NamedTuple):
    """A question's right answers, with the texts of the first one's gold spans.

    `texts` is empty if the question is unanswerable, and None if it is to be left out.
    """

    id: Id | None
    texts: tuple[str, ...] | None
    spans: tuple[str, ...] = ()


Item = TypeVar("Item", Prediction, Reference)


def to_reference(example: Example, kind: str) -> Reference:
    """Returns the example's references of this kind, "answers" or "well_formed"."""
    spans = tuple(example.passages[index][start:end] for index, start, end in example.gold_spans)
    return Reference(example.id, references_of(example, kind), spans)


def load_references(
    source: Source | Iterable[Example],
    kind: str,
    format: str | None,
    columns: names.Columns | None,
    encoding: str | None = None,
) -> list[Reference]:
    """Reads Examples, any data file, or a file that holds only ids and answers."""
    if not isinstance(source, str | os.PathLike):
        return _numbered(to_reference(example, kind) for example in source)
    columns = names.check_columns(columns)

    def convert(record: Any) -> Reference:
        fields = example_fields(record, columns, format=format, answers_suffice=True)
        return to_reference(Example(**fields), kind)

    return _numbered(until_fault(DataReader(source, format, columns, encoding).converted(convert)))


def load_predictions(source: Source | Mapping[Any, str | None] | Iterable[Any]) -> list[Prediction]:
    """Reads a file of predictions, a mapping from id to text, or Answers."""
    if isinstance(source, str | os.PathLike):
        groups = until_fault(DataReader(source).converted(_from_file_record))
        return _numbered(prediction for group in groups for prediction in group)
    if isinstance(source, Mapping):
        return [Prediction(clean_id(key), _text(text)) for key, text in source.items()]
    return _numbered(map(to_prediction, source))


def to_prediction(answer: Any) -> Prediction:
    """Reads an Answer, its record, or any object with an `id` and a `text`."""
    if isinstance(answer, Mapping):
        return _from_record(answer)
    if not (hasattr(answer, "id") and hasattr(answer, "text")):
        raise InputError(
            f"predictions must be a path, a mapping from id to text, or Answers, not {answer!r:.60}"
        )
    spans = _span_texts(getattr(answer, "spans", None))
    return Prediction(clean_id(answer.id), _text(answer.text), spans)


def _from_file_record(record: Any) -> list[Prediction]:
    """Reads one prediction, or an object of them by id, as SQuAD's scorer takes."""
    if not isinstance(record, Mapping):
        raise InputError(f"the prediction is {record!r:.60}; give an object with its id and answer")
    if record.keys() == {"answer", "sp"}:  # HotpotQA's, which adds the supporting facts by id.
        record = record["answer"]
    if not isinstance(record, Mapping) or not record:
        raise InputError("the predictions are not an object with an answer for each id")
    has_text = names.find_key(tuple(record), names.PREDICTION_NAMES) is not None
    if has_text or names.has_field(record, "id", {}) or record.get("error"):
        return [_from_record(record)]
    return [_from_entry(key, value) for key, value in record.items()]


def _from_entry(key: str, value: Any) -> Prediction:
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = value[0]  # An n-best list starts with the best.
    if isinstance(value, Mapping) and "text" not in value:
        return _from_record(value)._replace(id=key)
    text = value["text"] if isinstance(value, Mapping) else value
    return _from_record({"id": key, "prediction_text": text})


def _from_record(record: Mapping[Any, Any]) -> Prediction:
    id_keys = {key: value for key, value in record.items() if names.has_field([key], "id", {})}
    record_id = clean_id(fields_of(id_keys, {}).get("id"))
    if record.get("error"):
        return Prediction(record_id, None, failed=True)
    key = names.find_key(tuple(record), names.PREDICTION_NAMES)
    if key is None and not names.has_field(record, "answers", {}):
        raise InputError('the prediction has no "answer"; give its text, or null to abstain')
    texts = as_list(fields_of(record, {})["answers"] if key is None else record[key])
    if len(texts) > 1:
        advice = "give at most one (predictions come first, then references)"
        raise InputError(f"the prediction has {len(texts)} answers; {advice}")
    text = _text(texts[0]) if texts else None
    if text == "" and names.normalised_name(key) == "predictiontext":
        text = None  # How SQuAD's scorers abstain.
    return Prediction(record_id, text, _span_texts(record.get("spans")))


def _span_texts(spans: Any) -> tuple[str, ...]:
    """Returns the texts of spans given as strings, as records, or as objects with `.text`."""
    return tuple(
        answer_text(span.get("text") if isinstance(span, Mapping) else getattr(span, "text", span))
        for span in as_list(spans)
    )


def _text(value: Any) -> str | None:
    """Returns a prediction's text, or None if it abstains."""
    text = None if value is None else answer_text(value)
    return None if abstains(text) or text in NO_ANSWER_WORDS else text


def _numbered(items: Iterable[Item]) -> list[Item]:
    """Gives each item that has no id its number, as records in a file get."""
    return [
        item._replace(id=number) if item.id is None else item
        for number, item in enumerate(items, 1)
    ]
