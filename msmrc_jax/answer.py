"""An answer, with the characters that support it."""

import dataclasses
from typing import Any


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
