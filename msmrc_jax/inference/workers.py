"""Runs `answering`'s functions in worker processes, since one core can't feed an accelerator.

A worker runs the whole function on its chunk. Only an engine's `compute` is sent back, over a
socket, to the thread that waits for that worker. So the main process handles a few large arrays.
"""

import contextlib
import dataclasses
import functools
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, TypeVar

from msmrc_jax.errors import InfrastructureError
from msmrc_jax.example import Example
from msmrc_jax.inference.answering import Network, Networks, characters_of
from msmrc_jax.inference.decide import Policy
from msmrc_jax.workers import WorkerPool

T = TypeVar("T")
Work = Callable[[Networks, list[Example], Policy], list[T]]


class Workers:
    """`count` processes, which start after `min_characters` of text. Threads may share them."""

    def __init__(self, networks: Networks, count: int, min_characters: int) -> None:
        self.count = count
        self.may_start = True
        self._characters_to_go = min_characters
        self._without_weights = {role: _computing_with(networks[role], None) for role in networks}
        self._pool: WorkerPool[Networks] | None = None
        self._close_pool: Callable[[], Any] = lambda: None
        self._lock = threading.Lock()

    def run(
        self, work: Work[T], networks: Networks, policy: Policy, chunk: list[Example]
    ) -> list[T]:
        """Returns `work(networks, chunk, policy)`, or raises its error."""
        self._characters_to_go -= sum(map(characters_of, chunk))
        if self.count == 1 or len(chunk) == 1 or self._characters_to_go > 0:
            return work(networks, chunk, policy)
        # The socket is a file in a private folder, and its path has room for about 100 bytes.
        root = None if len(tempfile.gettempdir().encode()) < 80 else "/tmp"
        private = tempfile.TemporaryDirectory(dir=root)
        with private as folder, Listener(f"{folder}/socket", backlog=2) as listener:
            future = self._submit(_work_in_worker, listener.address, work, chunk, policy)
            if future is None:
                return work(networks, chunk, policy)
            # If the work fails before its worker connects, this ends the wait.
            future.add_done_callback(functools.partial(_connect_and_hang_up, listener.address))
            worker = listener.accept()
        with worker:
            for role, inputs in _requests(worker):
                outputs = networks[role].engine.compute(inputs)
                with contextlib.suppress(ConnectionError):  # The future has the cause.
                    worker.send(outputs)
        try:
            return future.result()
        except BrokenExecutor as error:
            raise InfrastructureError(
                "a worker process that tokenises and composes has died, perhaps for lack of"
                " memory; try again, or with fewer workers"
            ) from error

    def close(self) -> None:
        """Ends the processes. A dropped stream's last chunks must not start them again."""
        with self._lock:
            self.may_start = False
            self._close_pool()
            self._pool = None

    def _submit(self, *call: Any) -> Future[Any] | None:
        with self._lock:
            if self._pool:
                with contextlib.suppress(BrokenExecutor):
                    return self._pool.submit(*call)
                self._close_pool()  # A worker has died. Its work failed, but later work need not.
            if not self.may_start:
                return None
            self._pool = WorkerPool(self._without_weights, self.count)
            self._close_pool = weakref.finalize(self, self._pool.close)
            return self._pool.submit(*call)


def _work_in_worker(
    networks: Networks, address: str, work: Work[T], chunk: list[Example], policy: Policy
) -> list[T]:
    def compute(role: str, inputs: Any) -> Any:
        main.send((role, inputs))
        return main.recv()

    with Client(address) as main:
        connected = {
            role: _computing_with(network, functools.partial(compute, role))
            for role, network in networks.items()
        }
        return work(connected, chunk, policy)


def _computing_with(network: Network, compute: Any) -> Network:
    return dataclasses.replace(network, engine=dataclasses.replace(network.engine, compute=compute))


def _requests(worker: Connection) -> Iterator[tuple[str, Any]]:
    """Yields a network's role and its inputs, until the worker has finished or died."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            yield worker.recv()


def _connect_and_hang_up(address: str, _: Future[Any]) -> None:
    with contextlib.suppress(OSError):
        Client(address).close()
