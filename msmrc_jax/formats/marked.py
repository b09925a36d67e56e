"""Answers marked in the passage: SQuAD's and Quoref's offsets, and MultiSpanQA's tags."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example, GoldSpan, answer_text, as_list

QUOREF_EXPORT_KEYS = {"id", "question", "context", "title", "url", "answers"}


def has_offsets(answers: Any) -> bool:
    return any(isinstance(answer, Mapping) and "text" in answer for answer in as_list(answers))


def with_offsets(fields: dict[str, Any], parts_of_one: bool) -> Example:
    """Reads `[{"text", "answer_start"}]`, or Hugging Face's `{"text": [], "answer_start": []}`."""
    pairs: list[tuple[str, Any]] = []
    for answer in as_list(fields["answers"]):
        answer = answer if isinstance(answer, Mapping) else {"text": answer}
        texts = [answer_text(text) for text in as_list(answer.get("text"))]
        starts = as_list(answer.get("answer_start")) or [None] * len(texts)
        if len(starts) != len(texts):
            raise InputError("the answers' `text` and `answer_start` lists differ in length")
        pairs += zip(texts, starts, strict=True)
    texts = [text for text, _ in pairs]
    answers = [" ".join(texts)] if parts_of_one and texts else list(dict.fromkeys(texts))
    fields["answers"] = answers
    example = Example(**fields)
    if not example.answers or len(example.passages) != 1:
        return example
    spans = [
        _locate(text, start, example.passages[0])
        for text, start in (pairs if parts_of_one else pairs[:1])
        if text.strip() and start not in (None, -1, "-1")
    ]
    return dataclasses.replace(example, gold_spans=tuple(spans)) if spans else example


def _locate(text: str, start: Any, passage: str) -> GoldSpan:
    if not re.fullmatch(r"\d{1,9}(\.0)?", str(start).strip()):
        raise InputError(f"`answer_start` is {start!r:.40}; it must be a whole number")
    start = int(float(start))
    if not passage.startswith(text, start):
        # Offsets drift when a passage is trimmed, or when they were counted in UTF-16 units.
        found = [match.start() for match in re.finditer(re.escape(text), passage)]
        if not found:
            raise InputError(
                f"the answer {text!r:.80} is not in the passage; correct it or drop `answer_start`"
            )
        start = min(found, key=lambda position: abs(position - start))
    return GoldSpan(0, start, start + len(text))


def is_tagged(fields: dict[str, Any]) -> bool:
    """MultiSpanQA gives the question and the passage as lists of words."""
    return all(
        isinstance(words, list) and len(words) > 1 and all(isinstance(w, str) for w in words)
        for words in (fields["question"], fields["passages"])
    ) and not any(" " in word for word in fields["question"])


def from_tags(fields: dict[str, Any], tags: Any) -> dict[str, Any]:
    """Joins the words with spaces, and turns B, I and O tags into one answer of several spans."""
    words = fields["passages"]
    passage = " ".join(words)
    joined = {"question": " ".join(fields["question"]), "passages": [passage]}
    if tags is None:
        return joined
    tags = as_list(tags)
    if len(tags) != len(words) or any(tag not in ("B", "I", "O") for tag in tags):
        raise InputError("`label` must hold one of B, I and O for each word of the context")
    spans: list[GoldSpan] = []
    start = 0
    for word, tag, previous in zip(words, tags, ["O", *tags], strict=False):
        end = start + len(word)
        if tag == "I" and previous != "O":
            spans[-1] = spans[-1]._replace(end=end)
        elif tag != "O":
            spans.append(GoldSpan(0, start, end))
        start = end + 1
    answers = [" ".join(passage[span.start : span.end] for span in spans)] if spans else []
    return joined | {"answers": answers, "gold_spans": spans}
