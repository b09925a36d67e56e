"""A question with its passages: what every file format is read into."""

import dataclasses
import math
import numbers
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msmrc_jax.errors import InputError

NO_ANSWER = "No Answer Present."
MAX_PASSAGES = 10_000
MAX_PASSAGE_CHARS = 2_000_000
MAX_TEXT_CHARS = 100_000  # a question, an answer or an id

_FLAGS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "n"], False),
    **dict.fromkeys(["-1", "-1.0", "none", ""], None),
}


class GoldSpan(NamedTuple):
    """Characters that a data file marks as (part of) the answer."""

    passage: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Example:
    """One question. `answers` is None when unlabelled and empty when unanswerable.

    Lists become tuples, a bare string is one passage or one answer, and a passage may be
    `{"text": ..., "id": ..., "selected": ...}`. Several `answers` are alternatives, while
    `gold_spans` are the parts of the first one. Input that can't be used raises `InputError`.
    """

    question: str
    passages: tuple[str, ...]
    answers: tuple[str, ...] | None = None
    id: str | int | None = None
    passage_ids: tuple[str | int | None, ...] | None = None
    selected: tuple[bool, ...] | None = None
    well_formed_answers: tuple[str, ...] = ()
    gold_spans: tuple[GoldSpan, ...] = ()

    if TYPE_CHECKING:  # the constructor accepts more than the fields hold

        def __init__(
            self,
            question: str,
            passages: str | Sequence[str | Mapping[str, Any]],
            answers: str | Sequence[str] | None = None,
            id: str | int | None = None,
            passage_ids: Sequence[str | int | None] | None = None,
            selected: Sequence[bool | int | None] | None = None,
            well_formed_answers: str | Sequence[str] | None = (),
            gold_spans: Sequence[tuple[int, int, int]] = (),
        ) -> None: ...

    def __post_init__(self) -> None:
        if not _text(self.question, "the question").strip():
            raise InputError("the question is blank; give its text")
        passages, ids, flags = _unpack(self.passages)
        ids = _per_passage(self.passage_ids, ids, "passage ids")
        flags = [_flag(flag) for flag in _per_passage(self.selected, flags, "`selected` flags")]
        ids = [clean_id(passage_id) for passage_id in ids]
        cleaned = {
            "passages": passages,
            "answers": clean_answers(self.answers),
            "id": clean_id(self.id),
            "passage_ids": None if set(ids) <= {None} else tuple(ids),
            "selected": None if set(flags) <= {None} else tuple(map(bool, flags)),
            "well_formed_answers": clean_answers(self.well_formed_answers) or (),
            "gold_spans": tuple(_span(span, passages) for span in as_list(self.gold_spans)),
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Example":
        """Reads one record in any row layout: ours, MS MARCO's, or a Hugging Face export's."""
        from msmrc_jax.formats.records import to_example

        return to_example(record)


def references_of(example: Example, kind: str) -> tuple[str, ...] | None:
    """The texts to learn or score against: empty if unanswerable, None to leave the row out."""
    if not isinstance(example, Example):
        raise InputError(f"expected a path or Examples, not {reprlib.repr(example)}")
    if kind not in ("answers", "well_formed"):
        raise InputError(f"no references called {kind!r}; use answers or well_formed")
    return example.answers if kind == "answers" else example.well_formed_answers or None


def with_references(example: Example, kind: str) -> Example | None:
    """The example with `answers` of the wanted kind, or None if it has none."""
    if (texts := references_of(example, kind)) is None:
        return None
    return (
        example if kind == "answers" else dataclasses.replace(example, answers=texts, gold_spans=())
    )


def as_list(value: Any) -> list[Any]:
    """The items of a list. Anything else, a string above all, is a single item."""
    if value is None:
        return []
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def is_no_answer(text: str) -> bool:
    return text.strip().rstrip(".").lower() == "no answer present"


def clean_answers(value: Any) -> tuple[str, ...] | None:
    """Reference texts: empty when unanswerable, None when absent or all blank."""
    items = as_list(value)
    if not items:
        return None if value is None else ()
    texts = [text for text in map(answer_text, items) if text.strip()]
    return () if any(map(is_no_answer, texts)) else tuple(texts) or None


def answer_text(value: Any) -> str:
    """An answer as text, since files often hold a number or a boolean in its place."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, numbers.Number):
        return str(value).removesuffix(".0")
    return _text(value, "an answer")


def clean_id(value: Any) -> str | int | None:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float):  # pandas stores a column of whole numbers with gaps as floats
        return int(value) if value.is_integer() else answer_text(value) or None
    return None if value is None or not _text(value, "an id").strip() else value


def _text(value: Any, name: str, limit: int = MAX_TEXT_CHARS) -> str:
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
                f"({value[error.start]!a}); remove it, or save the text as UTF-8"
            ) from None
    return value


def _unpack(passages: Any) -> tuple[tuple[str, ...], list[Any], list[Any]]:
    if passages is None:
        raise InputError("the passages are null; give a list of texts")
    items = as_list(passages)
    if len(items) > MAX_PASSAGES:
        raise InputError(f"there are {len(items):,} passages; the limit is {MAX_PASSAGES:,}")
    texts, ids, flags = [], [], []
    for index, item in enumerate(items):
        fields = item if isinstance(item, Mapping) else {"text": item}
        if "text" not in fields:
            raise InputError(f'passage {index} has no "text", only {reprlib.repr(list(fields))}')
        texts.append(_text(fields["text"], f"passage {index}", MAX_PASSAGE_CHARS))
        ids.append(fields.get("id"))
        flags.append(fields.get("selected"))
    return tuple(texts), ids, flags


def _per_passage(given: Any, unpacked: list[Any], name: str) -> list[Any]:
    values = unpacked if given is None else as_list(given)
    if len(values) != len(unpacked):
        raise InputError(f"{len(values)} {name} for {len(unpacked)} passages; give one for each")
    return values


def _flag(value: Any) -> bool | None:
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise InputError(f"`selected` is {reprlib.repr(value)}; use true or false") from None


def _span(span: Any, passages: tuple[str, ...]) -> GoldSpan:
    values = as_list(span)
    if len(values) == 3 and all(isinstance(value, numbers.Integral) for value in values):
        passage, start, end = map(int, values)
        if 0 <= passage < len(passages) and 0 <= start < end <= len(passages[passage]):
            return GoldSpan(passage, start, end)
    raise InputError(f"gold span {reprlib.repr(span)} is not (passage, start, end) in a passage")
