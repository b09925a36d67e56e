"""Reads a record's answers, in the forms that data sets give them, and finds their offsets."""

import array
import bisect
import functools
import itertools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats.cells import spelt_list
from msmrc_jax.formats.names import START_NAMES, lookup
from msmrc_jax.formats.values import (
    MAX_PASSAGE_CHARS,
    answer_text,
    as_list,
    checked_text,
    clean_answers,
    clean_flag,
    unzipped,
)

# QuAC and SubjQA add one of these words to each passage, and mark it when there is no answer.
NO_ANSWER_WORDS = ("CANNOTANSWER", "ANSWERNOTFOUND")
PARAGRAPH_ID = "paragraph's context_id"  # The key under which a nested question inherits it.
_QUOREF_EXPORT_KEYS = {"id", "question", "context", "title", "url", "answers"}


class MarkedAnswer(NamedTuple):
    """An answer's text, and where the file says that it starts, if it says."""

    text: str
    start: int | None


def answer_fields(
    record: Mapping[str, Any], fields: dict[str, Any], format: str | None
) -> dict[str, Any]:
    """Returns `answers` for an Example, and `gold_spans` too if the file gives offsets.

    Args:
        record: The record as the file holds it.
        fields: Its values under our names, with the passages already read.
        format: The layout that the user named, if any.
    """
    passages = fields["passages"]
    value = _with_start_column(record, fields)
    answers = [answer for item in as_list(value) for answer in _read_item(item)]
    has_text = any(answer.text.strip() for answer in answers)
    if _is_flagged_unanswerable(record, has_text):
        return {"answers": [], "gold_spans": ()}
    # Hugging Face's MS MARCO test split has empty answers. Flags of -1 say that they exist.
    flags = (item.get("selected") for item in passages if isinstance(item, Mapping))
    if value is None or (value == [] and -1 in flags):
        return {"answers": None}

    # As in QuAC's own scorer, a question is unanswerable if at least half its annotators say so.
    real_answers = [answer for answer in answers if answer.text.strip() not in NO_ANSWER_WORDS]
    if 2 * len(real_answers) <= len(answers):
        return {"answers": []}
    texts = [answer.text for answer in real_answers]
    aliases = _aliases(record)
    if not aliases and not any(isinstance(item, Mapping) for item in as_list(value)):
        return {"answers": texts}

    if _lists_parts(record, real_answers, format):
        return _with_gold_spans([" ".join(texts)], real_answers, passages)
    alternatives = list(dict.fromkeys([*texts, *aliases]))
    return _with_gold_spans(alternatives, real_answers[:1], passages)


def is_quoref_id(value: Any) -> bool:
    """Quoref's ids are SHA-1 digests."""
    return isinstance(value, str) and re.fullmatch(r"[0-9a-f]{40}", value) is not None


def _lists_parts(
    record: Mapping[str, Any], answers: list[MarkedAnswer], format: str | None
) -> bool:
    """Whether the answers are the parts of one, as in Quoref, and not alternatives, as in SQuAD."""
    if format in ("quoref", "squad"):
        return format == "quoref"
    if PARAGRAPH_ID not in record and record.keys() != _QUOREF_EXPORT_KEYS:
        return False
    if is_quoref_id(record.get(PARAGRAPH_ID, record.get("id"))):
        return True
    texts = [answer.text for answer in answers]
    ranges = sorted((start, start + len(text)) for text, start in answers if start is not None)
    overlap = any(start < end for (_, end), (start, _) in itertools.pairwise(ranges))
    if overlap or len(set(texts)) < 2:
        return False
    raise InputError(
        f"the answers {texts!r:.120} could be alternatives, as in SQuAD, or the parts of one "
        "answer, as in Quoref; add --format squad or --format quoref"
    )


def _aliases(record: Mapping[str, Any]) -> list[str]:
    """Returns the alternatives that MuSiQue and DROP keep beside the answer."""
    items = spelt_list(lookup(record, "answeraliases", "validatedanswers"))
    match items:
        case [{"number": list(), "spans": list(), "date": list()} as lists]:  # Hugging Face's.
            items = unzipped(lists)
    return [answer.text for item in items for answer in _read_item(item)]


def _with_start_column(record: Mapping[str, Any], fields: dict[str, Any]) -> Any:
    """Returns the answers. Flattened SQuAD has `answer_start` beside them, and may say `text`."""
    value = fields.get("answers")
    starts = spelt_list(lookup(record, *START_NAMES))
    if not starts:
        return value
    texts = as_list(value)
    if "answers" not in fields and [lookup(record, "text")] != fields["passages"]:
        texts = as_list(lookup(record, "text"))
    if len(texts) != len(starts) or not all(isinstance(text, str) for text in texts):
        return value
    return {"text": texts, "answer_start": starts}


def _read_item(item: Any) -> list[MarkedAnswer]:
    """Reads one item of the answers. An object may hold several."""
    if not isinstance(item, Mapping):
        return [MarkedAnswer(answer_text(item), None)]
    if "text" in item:  # SQuAD's, or Hugging Face's with a list under each key.
        texts = [answer_text(text) for text in as_list(item["text"])]
        starts = as_list(item.get("answer_start")) or [None] * len(texts)
        if len(starts) != len(texts):
            raise InputError("the answers' `text` and `answer_start` lists differ in length")
        return [
            MarkedAnswer(text, _parse_offset(start) if text.strip() else None)
            for text, start in zip(texts, starts, strict=True)
        ]
    if lookup(item, "value", "aliases") is not None:  # TriviaQA's.
        texts = [lookup(item, "value"), *as_list(lookup(item, "aliases"))]
        # Its test split hides each answer behind this word.
        return [MarkedAnswer("" if text == "<unk>" else answer_text(text), None) for text in texts]
    if item.keys() >= {"number", "spans", "date"} and isinstance(item["date"], Mapping):  # DROP's.
        parts = map(answer_text, [item["number"], *as_list(item["spans"]), *item["date"].values()])
        return [MarkedAnswer(" ".join(part for part in parts if part), None)]
    raise InputError(f'an answer is an object with no "text", only {list(item)!r:.120}')


def _is_flagged_unanswerable(record: Mapping[str, Any], has_answer: bool) -> bool:
    try:
        impossible = lookup(record, "isimpossible", "unanswerable", "isunanswerable")
        answerable = lookup(record, "answerable", "isanswerable")
        return (
            clean_flag(impossible, "is_impossible") is True
            or clean_flag(answerable, "answerable") is False
        )
    except InputError:
        if has_answer:  # Then the answer speaks for itself.
            return False
        raise


def _with_gold_spans(
    texts: list[str], parts: list[MarkedAnswer], passages: list[Any]
) -> dict[str, Any]:
    """Adds the places of the first answer's parts. Offsets mean something only with one passage."""
    marked = [(text, start) for text, start in parts if start is not None]
    if not marked or not clean_answers(texts) or len(passages) != 1:
        return {"answers": texts}
    given = passages[0].get("text") if isinstance(passages[0], Mapping) else passages[0]
    passage = checked_text(given, "passage 0", MAX_PASSAGE_CHARS)
    spans = [(0, *locate(text, start, passage)) for text, start in marked]
    return {"answers": texts, "gold_spans": spans}


def _parse_offset(value: Any) -> int | None:
    """Reads an `answer_start`. A blank, NaN or -1 means that there is none."""
    text = re.sub(r",(?=\d{3})|\.00?$", "", str(value).strip())  # A sheet may show 1,200.00.
    if text in ("None", "nan", "", "-1"):
        return None
    if not re.fullmatch(r"\d{1,9}", text):
        raise InputError(f"`answer_start` is {value!r:.40}; it must be a whole number")
    return int(text)


def locate(text: str, start: int, passage: str) -> tuple[int, int]:
    """Returns the start and end of the passage's own characters that spell the answer.

    Offsets drift when a passage is trimmed, or when they were counted in bytes or UTF-16 units,
    so the nearest match is taken. Annotation tools also alter white space, letter case and Unicode
    composition. A match that differs in those counts if it is at the offset, or if none is exact.
    """
    if passage.startswith(text, start):
        return start, start + len(text)
    loose = _locate_loosely(text, start, passage)
    if loose is not None and loose[0] == start:
        return loose
    exact_start = _nearest(text, start, passage)
    if exact_start is not None:
        return exact_start, exact_start + len(text)
    if loose is None:
        raise InputError(
            f"the answer {text!r:.80} is not in the passage; correct it or drop `answer_start`"
        )
    return loose


def _locate_loosely(text: str, start: int, passage: str) -> tuple[int, int] | None:
    folded_text = "".join(map(_fold, text))
    folded_passage, folded_offsets = _fold_passage(passage)
    found = _nearest(folded_text, folded_offsets[min(start, len(passage))], folded_passage)
    if found is None or not folded_text:
        return None
    first = bisect.bisect_right(folded_offsets, found) - 1
    return first, bisect.bisect_left(folded_offsets, found + len(folded_text))


def _nearest(text: str, start: int, passage: str) -> int | None:
    """Returns where the occurrence of `text` that is nearest to `start` begins."""
    before = passage.rfind(text, 0, start + len(text))
    after = passage.find(text, start)
    found = [position for position in (before, after) if position >= 0]
    return min(found, key=lambda position: abs(position - start), default=None)


@functools.lru_cache(maxsize=1)  # A passage's questions come one after another.
def _fold_passage(passage: str) -> tuple[str, "array.array[int]"]:
    """Returns the folded text, and what each offset in `passage` becomes in it."""
    pieces = list(map(_fold, passage))
    return "".join(pieces), array.array("i", itertools.accumulate(map(len, pieces), initial=0))


@functools.lru_cache(maxsize=1 << 16)
def _fold(character: str) -> str:
    """Returns a character decomposed and in lower case, or "" if it is a space or invisible."""
    if character.isspace() or unicodedata.category(character) == "Cf":
        return ""
    return unicodedata.normalize("NFD", character.casefold())
