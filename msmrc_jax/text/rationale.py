"""REAG's rationale label: the span, in any one passage, that is most like the answer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msmrc_jax.text.labels import best_f1_span
from msmrc_jax.text.words import Words


class Rationale(NamedTuple):
    passage: int
    first: int
    stop: int
    f1: float


def best_rationale(passages: Mapping[int, Words], answers: Sequence[str]) -> Rationale | None:
    """The highest bag-of-words F1; then the shortest, then the earliest. None with no overlap."""
    found = [
        Rationale(index, *best[0], best[1])
        for index, words in passages.items()
        if (best := best_f1_span(words, answers))
    ]
    return min(found, key=lambda span: (-round(span.f1, 9), span.stop - span.first), default=None)
