"""Spreads a stream of examples over threads and hosts, around a function that answers a chunk."""

import base64
import collections
import contextvars
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cloudpickle
import jax

from msmrc_jax.devices import hosts
from msmrc_jax.devices.platforms import Chunking
from msmrc_jax.example import Example
from msmrc_jax.inference.answering import characters_of

T = TypeVar("T")

# Each host answers this many questions between two exchanges of results.
_QUESTIONS_IN_ROUND = 256


def overlapped(
    work: Callable[[list[Example]], list[T]],
    examples: Iterable[Example],
    chunking: Chunking,
    threads: int,
) -> Iterator[T]:
    """Yields each example's result in order, with so many `threads` each working on a chunk.

    If `examples` raises, the results of those that came before are yielded first.
    """
    source_errors: list[Exception] = []
    chunks = _chunks(examples, chunking, source_errors)
    if threads == 1:
        yield from itertools.chain.from_iterable(map(work, chunks))
    else:
        pool = ThreadPoolExecutor(threads, "answering")
        pending: collections.deque[Future[list[T]]] = collections.deque()
        try:
            for chunk in chunks:
                pending.append(pool.submit(contextvars.copy_context().run, work, chunk))
                if len(pending) > threads:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    if source_errors:
        raise source_errors.pop()


def across_hosts(
    stream: Callable[[Iterable[Example]], Iterator[T]], examples: Iterable[Example]
) -> Iterator[T]:
    """Process i of n works on every n-th example, and all processes yield every result in order."""
    index = jax.process_index()
    count = jax.process_count()
    in_order, read_ahead = itertools.tee(examples)
    own_results = stream(itertools.islice(read_ahead, index, None, count))
    while True:
        with hosts.failing_together():
            size = sum(1 for _ in itertools.islice(in_order, count * _QUESTIONS_IN_ROUND))
            # With no example left, asking for one more result raises any error in reading ahead.
            own = list(itertools.islice(own_results, len(range(index, size, count)) if size else 1))
        if not size:
            return
        parts = _gather_objects(own)
        yield from (parts[number % count][number // count] for number in range(size))


def _chunks(
    examples: Iterable[Example], chunking: Chunking, errors: list[Exception]
) -> Iterator[list[Example]]:
    """Consecutive examples, up to either limit. An error from `examples` goes into `errors`."""
    chunk = []
    characters = 0
    try:
        for example in examples:
            chunk.append(example)
            characters += characters_of(example)
            if characters >= chunking.characters or len(chunk) == chunking.questions:
                yield chunk
                chunk = []
                characters = 0
    except Exception as error:
        errors.append(error)
    if chunk:
        yield chunk


def _gather_objects(value: T) -> list[T]:
    """Every process's value. These pickles come only from this job's own processes."""
    message = base64.b64encode(cloudpickle.dumps(value)).decode()
    # A program is compiled for each length of message, so there are few lengths.
    padded = message.ljust(1 << len(message).bit_length())
    return [pickle.loads(base64.b64decode(text.rstrip())) for text in hosts.gather(padded)]
