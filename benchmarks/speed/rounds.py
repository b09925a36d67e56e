"""Deals questions into rounds, and turns a function that answers them into a contender."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from benchmarks.speed.harness import Round, Work
from msmrc_jax import read_examples

T = TypeVar("T")


class Question(NamedTuple):
    text: str
    passages: Sequence[str]


class Reply(NamedTuple):
    text: str
    passage: int | None = None  # The one that a span reader chose.


Answerer = Callable[[Sequence[Question]], list[Reply]]
AnswererLoader = Callable[[], Answerer]


def deal(source: str, per_round: int, timed_rounds: int) -> list[list[Question]]:
    """Other questions for each round, so that none is cheaper for having been seen."""
    round_count = timed_rounds + 1
    examples = itertools.islice(read_examples(source), per_round * round_count)
    questions = [Question(example.question, example.passages) for example in examples]
    return in_turn(questions, round_count)


def in_turn(items: list[T], round_count: int) -> list[list[T]]:
    """Gives each round one item at a time, so that all draw from every part of a file."""
    return [items[number::round_count] for number in range(round_count)]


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


def one_at_a_time(load: AnswererLoader) -> Answerer:
    answer = load()
    return lambda questions: [answer([question])[0] for question in questions]
