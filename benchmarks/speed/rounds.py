"""Turns a function that answers questions into a contender's rounds."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.speed.harness import Round, Work

Loader = Callable[[], Callable[[Sequence[Any]], list[Any]]]


def in_batches(load: Loader, rounds: Sequence[Sequence[Any]]) -> Work:
    logging.disable(logging.WARNING)
    answer = load()
    return lambda number: Round(len(rounds[number]), answer(rounds[number]))


def one_at_a_time(load: Loader, rounds: Sequence[Sequence[Any]]) -> Work:
    logging.disable(logging.WARNING)
    answer = load()

    def work(number: int) -> Round:
        outputs, latencies = [], []
        for question in rounds[number]:
            start = time.perf_counter()
            outputs += answer([question])
            latencies.append(time.perf_counter() - start)
        return Round(len(outputs), outputs, tuple(latencies))

    return work
