"""Gathers the questions of many requests into the batches of one reader, and counts them."""

import bisect
import contextlib
import logging
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor
from typing import Any, NamedTuple

from fastapi import HTTPException
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from msmrc_jax.answer import Answer
from msmrc_jax.asking import Asker, Reply
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.errors import InputError
from msmrc_jax.inference.answering import characters_of
from msmrc_jax.inference.reader import Reader
from msmrc_jax.serving.records import Call
from msmrc_jax.tasks.features import slice_hook

logger = logging.getLogger(__name__)

# A request joins the first queue whose limit its size is within, or else a last one. Its size is
# its characters, and some more for each question.
_SIZE_LIMITS = (10_000, 100_000, 1_000_000)
_SIZE_OF_QUESTION = 500
# A batch goes on while any of its clients waits, so it takes no more questions past this size.
_MAX_BATCH_SIZE = 200_000
# A queue is also full once it holds this much text, however few its questions.
_MAX_CHARACTERS = 200_000_000
RETRY_SOON = {"Retry-After": "1"}

Result = Answer | Reply | Fault


class ModelFault(Fault):
    """A record that was sound, but on which the model failed."""


class _Job(NamedTuple):
    call: Call
    result: Future[Result]
    size: int


_Queue = dict[Future[Result], _Job]  # Oldest first.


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
    """A queue for each size of request, and the loops that answer them. `run` needs a thread.

    A batch is whatever is waiting when the last one ends. So a lone question never waits for
    company, and the batches grow with the load. The loops share the device a slice at a time, so a
    short request passes a long one.
    """

    def __init__(self, reader: Reader | Asker, max_batch: int, max_queue: int) -> None:
        self.is_ready = False
        self.metrics = Metrics()
        self.metrics.waiting.set_function(lambda: sum(map(len, self._queues)))
        self._reader = reader
        self._max_batch = max_batch
        self._max_queue = max_queue
        self._queues: list[_Queue] = [{} for _ in range(len(_SIZE_LIMITS) + 1)]
        self._is_closed = False
        self._changed = threading.Condition()

    def submit(self, calls: Sequence[Call]) -> list[Future[Result]]:
        """Accepts all of the calls or none. Cancelling a call's future ends the work on it."""
        jobs = [
            _Job(call, Future(), characters_of(call.example) + _SIZE_OF_QUESTION) for call in calls
        ]
        queue = self._queues[bisect.bisect_left(_SIZE_LIMITS, sum(job.size for job in jobs))]

        def withdraw(result: Future[Result]) -> None:
            with self._changed:
                queue.pop(result, None)

        with self._changed:
            if not self.is_ready:
                reason = "the server is stopping" if self._is_closed else "warming up"
                raise HTTPException(503, reason, RETRY_SOON)
            characters = sum(job.size for job in queue.values())
            if len(queue) + len(jobs) > self._max_queue or characters > _MAX_CHARACTERS:
                raise HTTPException(429, "the queue is full", RETRY_SOON)
            for job in jobs:
                queue[job.result] = job
                job.result.add_done_callback(withdraw)
            self._changed.notify_all()
        return [job.result for job in jobs]

    def run(self) -> None:
        """Warms the reader up, then answers until it is closed and the queues are empty."""
        self._reader.warm_up()
        with self._changed:
            self.is_ready = not self._is_closed
        logger.info("Ready.")
        with ThreadPoolExecutor(len(self._queues), "batcher") as threads:
            list(threads.map(self._serve, self._queues))

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.is_ready = False
            self._changed.notify_all()

    def _serve(self, queue: _Queue) -> None:
        while batch := self._next_batch(queue):
            self.metrics.batch_questions.observe(len(batch))
            self._answer(batch)

    def _next_batch(self, queue: _Queue) -> list[_Job]:
        """The oldest job, and those after it that have its settings and fit."""
        batch: list[_Job] = []
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: queue or self._is_closed)
            for job in list(queue.values()):
                if batch and job.call.settings != batch[0].call.settings:
                    continue
                size += job.size
                if len(batch) == self._max_batch or (batch and size > _MAX_BATCH_SIZE):
                    break
                batch.append(queue.pop(job.result))
        return batch

    def _answer(self, batch: list[_Job]) -> None:
        """If the batch fails, answers its halves apart, until the question at fault is alone."""

        def stop_if_abandoned() -> None:
            if all(job.result.cancelled() for job in batch):
                raise CancelledError

        slice_hook.set(stop_if_abandoned)
        examples = [job.call.example for job in batch]
        results: list[Result]
        try:
            results = [*self._reader.answer_batch(examples, **dict(batch[0].call.settings))]
        except CancelledError:
            return
        except Exception as error:
            if half := len(batch) // 2:
                self._answer(batch[:half])
                self._answer(batch[half:])
                return
            results = [_fault(batch[0].call, error)]
        for job, result in zip(batch, results, strict=True):
            with contextlib.suppress(InvalidStateError):  # Its client has gone.
                job.result.set_result(result)


def _fault(call: Call, error: Exception) -> Fault:
    assert call.example.id is not None
    if isinstance(error, InputError):
        return Fault(call.example.id, f"record {call.number}: {error}")
    # The error's message is left out, since it may quote the user's text.
    cause = f"the model failed with {type(error).__name__}"
    logger.error("%s:\n%s", cause, "".join(traceback.format_tb(error.__traceback__)))
    return ModelFault(call.example.id, f"record {call.number}: {cause}")
