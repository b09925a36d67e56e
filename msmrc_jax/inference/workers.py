"""Runs `answering`'s functions in worker processes, since one core can't feed an accelerator.

A worker runs the whole function on its chunk. Only an engine's `compute` is sent back, over a
socket, to the thread that waits for that worker. So the main process handles a few large arrays.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import pickle
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from msmrc_jax.errors import InfrastructureError
from msmrc_jax.example import Example
from msmrc_jax.inference.answering import Network, Networks
from msmrc_jax.inference.decide import Policy
from msmrc_jax.workers import WorkerPool

T = TypeVar("T")
Work = Callable[[Networks, list[Example], Policy], list[T]]


class Workers:
    """`count` processes, which start with the first chunk. Threads may share them."""

    def __init__(self, networks: Networks, count: int) -> None:
        self.count = count
        self._without_weights = {role: _computing_with(networks[role], None) for role in networks}
        self._pool: WorkerPool[Networks] | None = None
        self._close_pool: Callable[[], Any] = lambda: None
        self._lock = threading.RLock()

    def run(
        self, work: Work[T], networks: Networks, chunk: list[Example], policy: Policy
    ) -> list[T]:
        """Returns `work(networks, chunk, policy)`, or raises its error."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            future = self._submit(_work_in_worker, theirs, work, chunk, policy)
            future.add_done_callback(lambda _: _hang_up(ours))
            try:
                while request := _receive(ours):
                    role, inputs = request
                    _send(ours, networks[role].engine.compute(inputs))
            finally:
                _hang_up(ours)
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

    def _submit(self, *call: Any) -> concurrent.futures.Future[Any]:
        with self._lock:
            if self._pool:
                with contextlib.suppress(concurrent.futures.BrokenExecutor):
                    return self._pool.submit(*call)
                self.close()  # A worker has died. Its work failed, but later work need not.
            self._pool = WorkerPool(self._without_weights, self.count)
            self._close_pool = weakref.finalize(self, self._pool.close)
            return self._pool.submit(*call)


def _work_in_worker(
    networks: Networks, main: socket.socket, work: Work[T], chunk: list[Example], policy: Policy
) -> list[T]:
    def compute(role: str, inputs: Any) -> Any:
        _send(main, (role, inputs))
        return _receive(main)

    with main:
        connected = {
            role: _computing_with(network, functools.partial(compute, role))
            for role, network in networks.items()
        }
        return work(connected, chunk, policy)


def _computing_with(network: Network, compute: Any) -> Network:
    return dataclasses.replace(network, engine=dataclasses.replace(network.engine, compute=compute))


def _send(connection: socket.socket, message: Any) -> None:
    """If the other side has gone, the next `_receive` says so."""
    with contextlib.suppress(ConnectionError):
        connection.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def _receive(connection: socket.socket) -> Any:
    """The next message, or None once the other side has gone. The two sides take turns."""
    gone = (EOFError, pickle.UnpicklingError, ConnectionError)
    with contextlib.suppress(*gone), connection.makefile("rb") as stream:
        return pickle.load(stream)
    return None


def _hang_up(connection: socket.socket) -> None:
    """Wakes whichever side waits, even if the other process was killed."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
