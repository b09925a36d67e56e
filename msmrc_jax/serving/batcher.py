"""Gathers the questions of many requests into the batches of one reader, and counts them."""

import collections
import logging
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from fastapi import HTTPException
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.errors import InputError
from msmrc_jax.inference.reader import Reader
from msmrc_jax.serving.records import Call

logger = logging.getLogger(__name__)

# The queue is also full once it holds this much text, however few its questions.
_MAX_CHARACTERS = 200_000_000
RETRY_SOON = {"Retry-After": "1"}


class ModelFault(Fault):
    """A record that was sound, but on which the model failed."""


class _Job(NamedTuple):
    call: Call
    result: Future[Answer | Fault]
    characters: int


class Metrics:
    """What `/metrics` shows. No label holds anything that a client chose."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        shared: dict[str, Any] = {"namespace": "msmrc", "registry": self.registry}
        self.requests = Counter("requests", "Requests to /answer", ["status"], **shared)
        self.seconds = Histogram("request_seconds", "The time to respond to /answer", **shared)
        self.questions = Counter("questions", "Questions, by outcome", ["outcome"], **shared)
        self.waiting = Gauge("waiting_questions", "Questions in the queue", **shared)
        sizes = [2**power for power in range(11)]
        self.batch_questions = Histogram("batch_questions", "Batch sizes", buckets=sizes, **shared)


class Batcher:
    """A queue, and the loop that answers it. `run` needs a thread of its own.

    A batch is whatever is waiting when the last one ends. So a lone question never waits for
    company, and the batches grow with the load.
    """

    def __init__(self, reader: Reader, max_batch: int, max_queue: int) -> None:
        self.is_ready = False
        self.metrics = Metrics()
        self.metrics.waiting.set_function(lambda: len(self._jobs))
        self._reader = reader
        self._max_batch = max_batch
        self._max_queue = max_queue
        self._jobs: collections.deque[_Job] = collections.deque()
        self._is_closed = False
        self._changed = threading.Condition()

    def submit(self, calls: Sequence[Call]) -> list[Future[Answer | Fault]]:
        """Accepts all of the calls or none. One whose future is cancelled in time is skipped."""
        jobs = [
            _Job(call, Future(), sum(map(len, [call.example.question, *call.example.passages])))
            for call in calls
        ]
        with self._changed:
            if not self.is_ready:
                reason = "the server is stopping" if self._is_closed else "warming up"
                raise HTTPException(503, reason, RETRY_SOON)
            characters = sum(job.characters for job in self._jobs)
            if len(self._jobs) + len(jobs) > self._max_queue or characters > _MAX_CHARACTERS:
                raise HTTPException(429, "the queue is full", RETRY_SOON)
            self._jobs += jobs
            self._changed.notify()
        return [job.result for job in jobs]

    def run(self) -> None:
        """Warms the reader up, then answers until it is closed and the queue is empty."""
        self._reader.warm_up()
        with self._changed:
            self.is_ready = not self._is_closed
        logger.info("Ready.")
        while jobs := self._next_batch():
            by_settings = collections.defaultdict(list)
            for job in jobs:
                if job.result.set_running_or_notify_cancel():
                    by_settings[job.call.settings].append(job)
            for batch in by_settings.values():
                self.metrics.batch_questions.observe(len(batch))
                results = self._answer([job.call for job in batch])
                for job, result in zip(batch, results, strict=True):
                    job.result.set_result(result)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.is_ready = False
            self._changed.notify()

    def _next_batch(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_closed)
            return [self._jobs.popleft() for _ in range(min(len(self._jobs), self._max_batch))]

    def _answer(self, calls: list[Call]) -> Sequence[Answer | Fault]:
        """If the batch fails, answers its halves apart, until the question at fault is alone."""
        example, settings, number = calls[0]
        try:
            return self._reader.answer_batch([call.example for call in calls], **dict(settings))
        except Exception as error:
            if half := len(calls) // 2:
                return [*self._answer(calls[:half]), *self._answer(calls[half:])]
            assert example.id is not None
            if isinstance(error, InputError):
                return [Fault(example.id, f"record {number}: {error}")]
            # The error's message is left out, since it may quote the user's text.
            cause = f"the model failed with {type(error).__name__}"
            logger.error("%s:\n%s", cause, "".join(traceback.format_tb(error.__traceback__)))
            return [ModelFault(example.id, f"record {number}: {cause}")]
