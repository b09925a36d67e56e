"""An answer, with the characters that support it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from msmrc_jax import markup
from msmrc_jax.formats.values import Id, json_ready


@dataclasses.dataclass(frozen=True)
class Span:
    """A piece of a passage that supports an answer.

    `passages[passage][start:end] == text` holds for the caller's own strings, in code points.
    `score` is the mean score of its words. `passage_id` is the passage's id, if it was given one,
    and `metadata` holds its other keys, such as a title or a URL.
    """

    passage: int
    start: int
    end: int
    text: str
    score: float
    passage_id: Id | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    source: ClassVar[str] = "passage"
    # The passage, and the range of the span's sentences in it. It is not a field, so that `asdict`
    # and printing leave the passage out.
    _sentence: ClassVar[tuple[str, slice] | None] = None

    @property
    def sentence(self) -> str:
        """The whole sentence, or sentences, in which the span lies."""
        if self._sentence is None:
            return self.text
        passage, characters = self._sentence
        return passage[characters]

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields that have a value."""
        record: dict[str, Any] = {
            name: getattr(self, name) for name in ("passage", "start", "end", "text", "score")
        }
        if self.passage_id is not None:
            record["passage_id"] = json_ready(self.passage_id)
        if self.metadata:
            record["metadata"] = json_ready(self.metadata)
        return record


@dataclasses.dataclass(frozen=True)
class QuestionSpan:
    """A piece of the question that an answer reuses: `question[start:end] == text`."""

    start: int
    end: int
    text: str
    score: float
    source: ClassVar[str] = "question"

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True)
class Added:
    """What a reader adds to its quotes to make a sentence.

    `kind` is "words", "stop", or "capital", which has no text and belongs to the next part.
    """

    text: str
    kind: str
    source: ClassVar[str] = "added"

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True)
class Answer:
    """What a reader says to one question.

    Attributes:
        text: The answer, or None if the reader abstains.
        score: An estimate of the probability that the passages hold an answer.
        spans: The pieces that the answer is made of. For a generator, its rationale.
        warnings: What the user should know, such as that a passage was cut.
        reason: Why the reader abstains, if it does.
        id: The question's id, if it has one.
        confidence: An estimate of the answer's overlap with the truth, from 0 to 1. It is 0 if
            the reader abstains.
        alternatives: Other answers, best first, if `top_k` asked for any.
        relevance: For each passage, from 0 to 1, how likely it is to hold an answer. None for one
            that was neither ranked nor read.
        parts: From a reader that also takes words of the question, all the answer's pieces in
            order. Each has a `source`: "passage", as those in `spans` do, "question" or "added".
    """

    text: str | None
    score: float = 0.0
    spans: tuple[Span, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None
    id: Id | None = None
    confidence: float = 0.0
    alternatives: tuple["Answer", ...] = ()
    relevance: tuple[float | None, ...] = ()
    parts: tuple[Span | QuestionSpan | Added, ...] = ()
    # What a notebook shows around the answer. It is not a field, so that comparing, printing and
    # `asdict` leave it out.
    _context: ClassVar[markup.Context | None] = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the record that `msmrc answer` writes."""
        record = {
            "id": json_ready(self.id),
            "answer": self.text,
            "score": self.score,
            "confidence": self.confidence,
            "warnings": list(self.warnings),
            "spans": [span.to_dict() for span in self.spans],
            "relevance": list(self.relevance),
            "alternatives": [
                {
                    "answer": other.text,
                    "confidence": other.confidence,
                    "spans": [span.to_dict() for span in other.spans],
                }
                for other in self.alternatives
            ],
        }
        if self.parts:
            record["parts"] = [{"source": part.source, **part.to_dict()} for part in self.parts]
        if self.reason is not None:
            record["reason"] = self.reason
        return record

    def _repr_html_(self) -> str:
        if self.text is None:
            answer_html = f"<i>No answer: {markup.text(self.reason)}</i>"
        else:
            answer_html = f"<b>{markup.text(self.text)}</b>"
        lines = [markup.text(self._context.question)] if self._context else []
        figures = f"confidence {self.confidence:.2f}, score {self.score:.2f}"
        lines.append(f"{answer_html} {markup.note(figures)}")
        lines += [
            f"or {markup.text(other.text)} {markup.note(f'confidence {other.confidence:.2f}')}"
            for other in self.alternatives
        ]
        lines += [markup.note(f"warning: {warning}") for warning in self.warnings]
        heading = "".join(f'<div dir="auto">{line}</div>' for line in lines)
        return f'<div style="max-width:60em">{heading}{passages_html(self)}</div>'


def in_sentence(span: Span, passage: str, start: int, end: int) -> Span:
    """Records that `passage[start:end]` is the sentence around `span`, and returns the span."""
    object.__setattr__(span, "_sentence", (passage, slice(start, end)))
    return span


def in_context(answer: Answer, context: markup.Context) -> Answer:
    """Attaches the question and passages that a notebook shows with `answer`, and returns it."""
    object.__setattr__(answer, "_context", context)
    return answer


def passages_html(answer: Answer, gold: Sequence[int] = ()) -> str:
    """Returns the answer's passages with its spans marked, or "" if none are attached.

    With no span to show, the `gold` passages come first, or else the most relevant one.
    """
    if not answer._context:
        return ""
    spans = [(span.passage, span.start, span.end) for span in answer.spans]
    relevance = [value or 0.0 for value in answer.relevance or [0] * len(answer._context.passages)]
    most_relevant = [relevance.index(max(relevance))] if relevance else []
    return markup.passages(answer._context, spans, gold or most_relevant)
