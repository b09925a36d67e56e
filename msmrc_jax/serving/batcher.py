"""Gathers the questions of many requests into the batches of one reader."""

import collections
import logging
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from msmrc_jax.answer import Answer
from msmrc_jax.errors import InputError
from msmrc_jax.inference.reader import Reader
from msmrc_jax.serving.records import Call, CallSettings

logger = logging.getLogger(__name__)

# The queue is also full once it holds this much text, however few its questions.
_MAX_WAITING_CHARACTERS = 200_000_000


class Unavailable(Exception):
    """The questions were not accepted, and may be sent again later."""


class _Job(NamedTuple):
    call: Call
    answer: Future[Answer]
    characters: int


class Batcher:
    """A queue, and the loop that answers it. `run` needs a thread of its own.

    A batch is whatever is waiting when the last one ends. So a lone question never waits for
    company, and the batches grow with the load.
    """

    def __init__(
        self, reader: Reader, max_batch: int, max_queue: int, on_batch: Callable[[int], None]
    ) -> None:
        self.max_queue = max_queue
        self.is_ready = False
        self._reader = reader
        self._max_batch = max_batch
        self._on_batch = on_batch
        self._jobs: collections.deque[_Job] = collections.deque()
        self._is_closed = False
        self._changed = threading.Condition()

    @property
    def waiting(self) -> int:
        return len(self._jobs)

    def submit(self, calls: Sequence[Call]) -> list[Future[Answer]]:
        """Accepts all of the calls or none. One whose future is cancelled in time is skipped."""
        jobs = [
            _Job(call, Future(), sum(map(len, [call.example.question, *call.example.passages])))
            for call in calls
        ]
        with self._changed:
            if not self.is_ready:
                raise Unavailable("the server is stopping" if self._is_closed else "warming up")
            characters = sum(job.characters for job in self._jobs)
            if self.waiting + len(jobs) > self.max_queue or characters > _MAX_WAITING_CHARACTERS:
                raise Unavailable("the queue is full")
            self._jobs += jobs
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
            return [self._jobs.popleft() for _ in range(min(len(self._jobs), self._max_batch))]

    def _answer(self, jobs: list[_Job], settings: CallSettings) -> None:
        """If the batch fails, answers its halves apart, until the question at fault is alone."""
        examples = [job.call.example for job in jobs]
        try:
            answers = self._reader.answer_batch(examples, **dict(settings))
        except Exception as error:
            if len(jobs) == 1:
                if not isinstance(error, InputError):
                    # The error's message is left out, since it may quote the user's text.
                    frames = "".join(traceback.format_tb(error.__traceback__))
                    logger.error("A question failed with %s:\n%s", type(error).__name__, frames)
                jobs[0].answer.set_exception(error)
            else:
                self._answer(jobs[: len(jobs) // 2], settings)
                self._answer(jobs[len(jobs) // 2 :], settings)
        else:
            for job, answer in zip(jobs, answers, strict=True):
                job.answer.set_result(answer)
