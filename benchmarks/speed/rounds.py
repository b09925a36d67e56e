"""Turns a function that answers questions into a contender's rounds."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.speed.harness import Round, Work


class Question(NamedTuple):
    text: str
    passages: Sequence[str]


class Reply(NamedTuple):
    text: str
    passage: int | None = None  # The one that a span reader chose.


Answerer = Callable[[Sequence[Question]], list[Reply]]
AnswererLoader = Callable[[], Answerer]


def in_batches(
    load: AnswererLoader, rounds: Sequence[Sequence[Question]], warm_up_early: bool = False
) -> Work:
    """Each round's questions are asked in one call.

    With `warm_up_early`, round 0's are also asked while loading, when contenders don't take turns.
    """
    answer = load()
    if warm_up_early:
        answer(rounds[0])
    return lambda number: Round(len(rounds[number]), answer(rounds[number]))


def one_at_a_time(load: AnswererLoader, rounds: Sequence[Sequence[Question]]) -> Work:
    answer = load()

    def work(number: int) -> Round:
        replies = []
        latencies = []
        for question in rounds[number]:
            start = time.perf_counter()
            replies += answer([question])
            latencies.append(time.perf_counter() - start)
        return Round(len(replies), replies, tuple(latencies))

    return work
