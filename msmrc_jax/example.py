"""A question with its passages: what every file format is read into."""

import dataclasses
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats.records import example_fields
from msmrc_jax.formats.values import (
    MAX_PASSAGE_CHARS,
    STYLES,
    Id,
    as_list,
    checked_text,
    clean_answers,
    clean_flag,
    clean_id,
)

NO_ANSWER = "No Answer Present."
MAX_PASSAGES = 10_000


class GoldSpan(NamedTuple):
    """Characters that a data file marks as the answer, or as a part of it."""

    passage: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Example:
    """One question. Lists become tuples, and input that can't be used raises `InputError`.

    Attributes:
        question: The question's text, which must not be blank.
        passages: The texts to read. A bare string is one passage, and a passage may be given as
            `{"text": ..., "id": ..., "selected": ...}`, with any other keys.
        answers: Alternative reference answers. Empty if unanswerable, and None if unlabelled.
        id: The question's id, if it has one.
        passage_ids: An id for each passage, if any has one.
        selected: For each passage, whether it supports the answer. None if unknown.
        well_formed_answers: The references of MS MARCO's NLG task, which are whole sentences.
        gold_spans: Where the parts of the first answer stand in the passages.
        passage_metadata: Each passage's other keys, such as its title or URL, if any has some.
        style: "short" or "long", in the place of the reader's `decode.style`.
    """

    question: str
    passages: tuple[str, ...]
    answers: tuple[str, ...] | None = None
    id: Id | None = None
    passage_ids: tuple[Id | None, ...] | None = None
    selected: tuple[bool, ...] | None = None
    well_formed_answers: tuple[str, ...] = ()
    gold_spans: tuple[GoldSpan, ...] = ()
    passage_metadata: tuple[dict[str, Any], ...] | None = dataclasses.field(
        default=None, compare=False, repr=False
    )
    style: str | None = None

    if TYPE_CHECKING:  # The constructor accepts more than the fields hold.

        def __init__(
            self,
            question: str,
            passages: str | Sequence[str | Mapping[str, Any]],
            answers: str | Sequence[str] | None = None,
            id: Id | None = None,
            passage_ids: Sequence[Id | None] | None = None,
            selected: Sequence[bool | int | None] | None = None,
            well_formed_answers: str | Sequence[str] | None = (),
            gold_spans: Sequence[tuple[int, int, int]] = (),
            passage_metadata: Sequence[Mapping[str, Any]] | None = None,
            style: str | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        if not checked_text(self.question, "the question").strip():
            raise InputError("the question is blank; give its text")
        if self.style not in (None, *STYLES):
            raise InputError(f"the style is {self.style!r}; it must be {' or '.join(STYLES)}")
        if self.passages is None:
            raise InputError("the passages are null; give a list of texts")
        items = as_list(self.passages)
        if len(items) > MAX_PASSAGES:
            raise InputError(f"there are {len(items):,} passages; the limit is {MAX_PASSAGES:,}")
        passages = [_unpacked(item, index) for index, item in enumerate(items)]
        texts = tuple(passage["text"] for passage in passages)
        ids = tuple(map(clean_id, _per_passage(self.passage_ids, passages, "id")))
        given_flags = _per_passage(self.selected, passages, "selected")
        flags = [clean_flag(flag, "selected") for flag in given_flags]
        given_metadata = _per_passage(self.passage_metadata, passages, "metadata")
        metadata = tuple(dict(keys or {}) for keys in given_metadata)
        cleaned = {
            "passages": texts,
            "answers": clean_answers(self.answers),
            "id": clean_id(self.id),
            "passage_ids": ids if any(value is not None for value in ids) else None,
            "selected": None if set(flags) <= {None} else tuple(map(bool, flags)),
            "well_formed_answers": clean_answers(self.well_formed_answers) or (),
            "gold_spans": tuple(_checked_span(span, texts) for span in as_list(self.gold_spans)),
            "passage_metadata": metadata if any(metadata) else None,
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Example":
        """Reads one record in any row layout: ours, MS MARCO's, or a Hugging Face export's."""
        return Example(**example_fields(record))


def references_of(example: Example, kind: str) -> tuple[str, ...] | None:
    """Returns the texts to learn or score against: none if unanswerable, None if unlabelled.

    `kind` is "answers", or "well_formed" for MS MARCO's NLG task.
    """
    if not isinstance(example, Example):
        raise InputError(f"expected a path or Examples, not {reprlib.repr(example)}")
    if kind not in ("answers", "well_formed"):
        raise InputError(f"no references called {kind!r}; use answers or well_formed")
    return example.answers if kind == "answers" else example.well_formed_answers or None


def with_references(example: Example, kind: str) -> Example | None:
    """Returns the example with `answers` of the wanted kind, or None if it has none."""
    texts = references_of(example, kind)
    if texts is None:
        return None
    if kind == "answers":
        return example
    return dataclasses.replace(example, answers=texts, gold_spans=())


def _unpacked(passage: Any, index: int) -> dict[str, Any]:
    """Returns a passage's text, id and `selected` flag, with its other keys as its metadata."""
    keys = dict(passage) if isinstance(passage, Mapping) else {"text": passage}
    if "text" not in keys:
        raise InputError(f'passage {index} has no "text", only {reprlib.repr(list(keys))}')
    checked_text(keys["text"], f"passage {index}", MAX_PASSAGE_CHARS)
    return {name: keys.pop(name, None) for name in ("text", "id", "selected")} | {"metadata": keys}


def _per_passage(given: Any, passages: list[dict[str, Any]], key: str) -> list[Any]:
    """Returns one value for each passage: those `given`, or else each passage's own under `key`."""
    values = [passage[key] for passage in passages] if given is None else as_list(given)
    if len(values) != len(passages):
        raise InputError(
            f"{len(values)} `{key}` values for {len(passages)} passages; give one for each"
        )
    return values


def _checked_span(span: Any, passages: tuple[str, ...]) -> GoldSpan:
    values = as_list(span)
    if len(values) == 3 and all(isinstance(value, numbers.Integral) for value in values):
        passage, start, end = map(int, values)
        if 0 <= passage < len(passages) and 0 <= start < end <= len(passages[passage]):
            return GoldSpan(passage, start, end)
    raise InputError(f"gold span {reprlib.repr(span)} is not (passage, start, end) in a passage")
