"""An answer, with the characters that support it."""

import dataclasses
from typing import Any, ClassVar

from msmrc_jax import markup


@dataclasses.dataclass(frozen=True)
class Span:
    """A piece of a passage that supports an answer.

    `passages[passage][start:end] == text` holds for the caller's own strings, in code points.
    `score` is the mean score of its words. `passage_id` is the passage's id, if it was given one.
    """

    passage: int
    start: int
    end: int
    text: str
    score: float
    passage_id: str | int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields that have a value."""
        return {key: value for key, value in vars(self).items() if value is not None}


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
    """

    text: str | None
    score: float = 0.0
    spans: tuple[Span, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None
    id: str | int | None = None
    # What a notebook shows around the answer. It is not a field, so that comparing, printing and
    # `asdict` leave it out.
    _context: ClassVar[markup.Context | None] = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the record that `msmrc answer` writes."""
        record = {
            "id": self.id,
            "answer": self.text,
            "score": self.score,
            "warnings": list(self.warnings),
            "spans": [span.to_dict() for span in self.spans],
        }
        if self.reason is not None:
            record["reason"] = self.reason
        return record

    def _repr_html_(self) -> str:
        if self.text is None:
            answer_html = f"<i>No answer: {markup.text(self.reason)}</i>"
        else:
            answer_html = f"<b>{markup.text(self.text)}</b>"
        lines = [markup.text(self._context.question)] if self._context else []
        lines.append(f"{answer_html} {markup.note(f'score {self.score:.2f}')}")
        lines += [markup.note(f"warning: {warning}") for warning in self.warnings]
        heading = "".join(f'<div dir="auto">{line}</div>' for line in lines)
        return f'<div style="max-width:60em">{heading}{passages_html(self)}</div>'


def in_context(answer: Answer, context: markup.Context) -> Answer:
    """Attaches the question and passages that a notebook shows with `answer`, and returns it."""
    object.__setattr__(answer, "_context", context)
    return answer


def passages_html(answer: Answer) -> str:
    """Returns the answer's passages with its spans marked, or "" if none are attached."""
    if not answer._context:
        return ""
    spans = [(span.passage, span.start, span.end) for span in answer.spans]
    return markup.passages(answer._context, spans)
