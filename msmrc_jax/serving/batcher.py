"""Gathers the questions of many requests into the batches of one reader."""

import collections
import dataclasses
import logging
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from msmrc_jax.answer import Answer
from msmrc_jax.errors import InputError
from msmrc_jax.serving.records import Call, CallSettings

if TYPE_CHECKING:
    from msmrc_jax.inference.reader import Reader

logger = logging.getLogger(__name__)

# The queue is also full once it holds this much text, however few its questions.
_MAX_WAITING_CHARACTERS = 200_000_000


class Unavailable(Exception):
    """The questions were not accepted, and may be sent again later."""


class QueueFull(Unavailable):
    pass


class _Job(NamedTuple):
    call: Call
    answer: Future[Answer]

    @property
    def characters(self) -> int:
        return len(self.call.example.question) + sum(map(len, self.call.example.passages))


class Batcher:
    """A queue, and the loop that answers it. `run` needs a thread of its own.

    A batch is whatever is waiting when the last one ends. So a lone question never waits for
    company, and the batches grow with the load.
    """

    def __init__(
        self,
        reader: "Reader",
        max_batch: int,
        max_queue: int,
        on_batch: Callable[[int], None] = lambda questions: None,
    ) -> None:
        self.max_queue = max_queue
        self.is_ready = False
        self._reader = reader
        self._max_batch = max_batch
        self._on_batch = on_batch
        self._jobs: collections.deque[_Job] = collections.deque()
        self._characters = 0
        self._is_closed = False
        self._changed = threading.Condition()

    @property
    def waiting(self) -> int:
        return len(self._jobs)

    def submit(self, calls: Sequence[Call]) -> list[Future[Answer]]:
        """Accepts all of the calls or none. One whose future is cancelled in time is skipped."""
        jobs = [_Job(call, Future()) for call in calls]
        with self._changed:
            if not self.is_ready:
                raise Unavailable("the server is stopping" if self._is_closed else "warming up")
            has_too_many = len(self._jobs) + len(jobs) > self.max_queue
            if has_too_many or self._characters > _MAX_WAITING_CHARACTERS:
                raise QueueFull("the queue is full")
            self._jobs += jobs
            self._characters += sum(job.characters for job in jobs)
            self._changed.notify()
        return [job.answer for job in jobs]

    def run(self) -> None:
        """Warms the reader up, then answers until it is closed and the queue is empty."""
        self._reader.warm_up()
        with self._changed:
            self.is_ready = not self._is_closed
        logger.info("Ready.")
        while jobs := self._next_batch():
            by_settings = collections.defaultdict(list)
            for job in jobs:
                if job.answer.set_running_or_notify_cancel():
                    by_settings[job.call.settings].append(job)
            for settings, batch in by_settings.items():
                self._on_batch(len(batch))
                self._answer(batch, settings)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.is_ready = False
            self._changed.notify()

    def _next_batch(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_closed)
            jobs = [self._jobs.popleft() for _ in range(min(len(self._jobs), self._max_batch))]
            self._characters -= sum(job.characters for job in jobs)
        return jobs

    def _answer(self, jobs: list[_Job], settings: CallSettings) -> None:
        """If the batch fails, answers its halves apart, until the question at fault is alone."""
        examples = [job.call.example for job in jobs]
        try:
            answers = self._reader.answer_batch(examples, **dataclasses.asdict(settings))
        except Exception as error:
            if len(jobs) == 1:
                _log_unless_mistake(error)
                jobs[0].answer.set_exception(error)
            else:
                self._answer(jobs[: len(jobs) // 2], settings)
                self._answer(jobs[len(jobs) // 2 :], settings)
        else:
            for job, answer in zip(jobs, answers, strict=True):
                job.answer.set_result(answer)


def _log_unless_mistake(error: Exception) -> None:
    """Leaves out the error's message, which may quote the user's text."""
    if not isinstance(error, InputError):
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("A question failed with %s:\n%s", type(error).__name__, frames)
