"""An answer, with the characters that support it."""

import dataclasses
from typing import Any, ClassVar

from msmrc_jax import markup


@dataclasses.dataclass(frozen=True)
class Span:
    """`passages[passage][start:end] == text`, in code points of the caller's own strings."""

    passage: int
    start: int
    end: int
    text: str
    score: float
    passage_id: str | int | None = None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Answer:
    """What a reader says to one question.

    `text` is None when it abstains, and `reason` then says why. `score` estimates the probability
    that the passages hold an answer. For a generator, `spans` is the rationale.
    """

    text: str | None
    score: float = 0.0
    spans: tuple[Span, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None
    id: str | int | None = None
    # Only for display. It is no field, so comparing, printing and `asdict` leave it out.
    _context: ClassVar[markup.Context | None] = None

    def to_dict(self) -> dict[str, Any]:
        """The record that `msmrc answer` writes."""
        record = {
            "id": self.id,
            "answer": self.text,
            "score": self.score,
            "warnings": list(self.warnings),
            "spans": [span.to_dict() for span in self.spans],
        }
        return record if self.reason is None else {**record, "reason": self.reason}

    def _repr_html_(self) -> str:
        said = f"<i>No answer: {markup.text(self.reason)}</i>"
        if self.text is not None:
            said = f"<b>{markup.text(self.text)}</b>"
        lines = [f"{said} {markup.note(f'score {self.score:.2f}')}"]
        lines += [markup.note(f"warning: {warning}") for warning in self.warnings]
        if self._context:
            lines.insert(0, markup.text(self._context.question))
        head = "".join(f'<div dir="auto">{line}</div>' for line in lines)
        return f'<div style="max-width:60em">{head}{passages_html(self)}</div>'


def in_context(answer: Answer, context: markup.Context) -> Answer:
    """Lets the answer show its passages."""
    object.__setattr__(answer, "_context", context)
    return answer


def passages_html(answer: Answer) -> str:
    spans = [(span.passage, span.start, span.end) for span in answer.spans]
    return markup.passages(answer._context, spans) if answer._context else ""
