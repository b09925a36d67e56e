"""A question with its passages: what every file format is read into."""

import dataclasses
from typing import NamedTuple

NO_ANSWER = "No Answer Present."


class GoldSpan(NamedTuple):
    """Characters that a data file marks as (part of) the answer."""

    passage: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Example:
    """One question. `answers` is None when unlabelled and empty when unanswerable."""

    question: str
    passages: tuple[str, ...]
    answers: tuple[str, ...] | None = None
    id: str | int | None = None
    passage_ids: tuple[str | int | None, ...] | None = None
    selected: tuple[bool, ...] | None = None
    well_formed_answers: tuple[str, ...] = ()
    gold_spans: tuple[GoldSpan, ...] = ()
