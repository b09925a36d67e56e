"""REAG's rationale label: the span, in any one passage, that is most like the answer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msmrc_jax.text.labels import best_f1_span
from msmrc_jax.text.words import Words


class Rationale(NamedTuple):
    """The words `first:stop` of a passage, and their bag-of-words F1 against the answer."""

    passage: int
    first: int
    stop: int
    f1: float


def best_rationale(passages: Mapping[int, Words], answers: Sequence[str]) -> Rationale | None:
    """The span with the highest F1, then the shortest, then the earliest. None with no overlap."""
    candidates = []
    for index, words in passages.items():
        best = best_f1_span(words, answers, passage_count=len(passages))
        if best:
            (first, stop), f1 = best
            candidates.append(Rationale(index, first, stop, f1))
    return min(
        candidates, key=lambda span: (-round(span.f1, 9), span.stop - span.first), default=None
    )
