"""Decides where text work is done: in the caller's own thread, or in worker processes."""

import concurrent.futures
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from msmrc_jax.errors import InfrastructureError
from msmrc_jax.inference.questions import Question
from msmrc_jax.inference.text_work import TextWork
from msmrc_jax.workers import WorkerPool, available_cores

T = TypeVar("T")

# One process hands out the work and drives the devices, and it can't keep more than this busy.
_MAX_DEFAULT_WORKERS = 32


class TextWorkers:
    """The processes that a reader and its ranker share. Threads may share them too.

    `requested` is `data.workers`. 1 means no other process. 0 means one for each core, once
    `characters_before_start` characters have come in batches, or none if that is None.
    """

    def __init__(self, requested: int, characters_before_start: int | None) -> None:
        if requested:
            self.count = requested
        elif characters_before_start is None:
            self.count = 1
        else:
            self.count = min(available_cores(), _MAX_DEFAULT_WORKERS)
        self._characters_left = 0 if requested else characters_before_start or 0
        self._works: list[TextWork] = []
        self._pool: WorkerPool[list[TextWork]] | None = None
        self._close_pool: Callable[[], Any] = lambda: None
        self._lock = threading.RLock()

    def add(self, work: TextWork) -> None:
        """Each worker gets a copy of `work` when it starts, so add it before any is submitted."""
        self._works.append(work)

    def are_worthwhile(self, questions: Sequence[Question]) -> bool:
        """Whether workers should take these questions. A single one never waits for them."""
        if self.count == 1 or len(questions) < 2:
            return False
        with self._lock:
            if self._characters_left > 0:
                self._characters_left -= sum(question.characters for question in questions)
            return self._characters_left <= 0

    def submit(
        self, method: Callable[..., T], work: TextWork, *arguments: Any, in_worker: bool
    ) -> Future[T]:
        """Runs `method(work, *arguments)` in a worker, or else here and at once."""
        if in_worker:
            return self._submit_to_pool(method, self._works.index(work), *arguments)
        future: Future[T] = Future()
        try:
            future.set_result(method(work, *arguments))
        except Exception as error:  # Raised by `result`, where the other hosts hear of it.
            future.set_exception(error)
        return future

    def result(self, future: Future[T]) -> T:
        """Waits for submitted work, and raises its error if it failed."""
        try:
            return future.result()
        except concurrent.futures.BrokenExecutor as error:
            raise InfrastructureError(
                "a worker process that tokenises and composes has died, perhaps for lack of"
                " memory; try again, or with fewer workers"
            ) from error

    def close(self) -> None:
        """Ends the processes. They start again if more work comes."""
        with self._lock:
            self._close_pool()
            self._pool = None

    def _submit_to_pool(self, *call: Any) -> Future[Any]:
        with self._lock:
            try:
                return self._started_pool().submit(_call_method, *call)
            except concurrent.futures.BrokenExecutor:
                # A worker has died. Work that was lost with it fails, but later work need not.
                self.close()
                return self._started_pool().submit(_call_method, *call)

    def _started_pool(self) -> WorkerPool[list[TextWork]]:
        if self._pool is None:
            self._pool = WorkerPool(self._works, self.count)
            self._close_pool = weakref.finalize(self, self._pool.close)
        return self._pool


def _call_method(works: list[TextWork], method: Callable[..., T], index: int, *arguments: Any) -> T:
    return method(works[index], *arguments)
