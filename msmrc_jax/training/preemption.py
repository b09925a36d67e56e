"""Stopping after SIGTERM, at the same step on every host.

Hosts get the signal at different times, or only some of them get it. So each device passes a vote
into the training step, and the step returns whether any device voted to stop.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool

from msmrc_jax.devices import hosts, sharding

# What a shell reports for a program that SIGTERM ended, and what schedulers expect.
EXIT_STATUS = 128 + signal.SIGTERM

_signalled = threading.Event()


def vote_sharding(mesh: Mesh) -> NamedSharding:
    """One vote on each device."""
    return NamedSharding(mesh, PartitionSpec(sharding.AXES))


@contextlib.contextmanager
def stop_votes(mesh: Mesh) -> Iterator[Callable[[], Bool[Array, " devices"]]]:
    """Catches SIGTERM, and yields a function that gives the votes for the next step.

    A device's vote is true once its host has been signalled.
    """
    _signalled.clear()
    go_on = sharding.distribute(np.full(mesh.size, False), vote_sharding(mesh))
    stop = sharding.distribute(np.full(mesh.size, True), vote_sharding(mesh))
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may take signals.
            previous_handler = signal.signal(signal.SIGTERM, lambda *_: _signalled.set())
            stack.callback(signal.signal, signal.SIGTERM, previous_handler or signal.SIG_DFL)
        yield lambda: stop if _signalled.is_set() else go_on


def came_too_late() -> bool:
    """Whether a run that has just finished caught SIGTERM, too near its end to stop early.

    All processes call this together.
    """
    was_signalled = _signalled.is_set()
    _signalled.clear()
    return any(hosts.gather(was_signalled))
