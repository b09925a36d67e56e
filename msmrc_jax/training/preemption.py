"""SIGTERM as a vote that travels through the step, so that all hosts stop at the same one."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool

from msmrc_jax.devices import sharding

# What a shell reports for a program that SIGTERM ended, and what schedulers expect.
EXIT_STATUS = 128 + signal.SIGTERM


def vote_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(sharding.AXES))


@contextlib.contextmanager
def stop_votes(mesh: Mesh) -> Iterator[Callable[[], Bool[Array, " devices"]]]:
    """Yields a function that gives one vote for each device: true once its host was signalled."""
    signalled = threading.Event()
    no, yes = (
        sharding.distribute(np.full(mesh.size, v), vote_sharding(mesh)) for v in (False, True)
    )
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may take signals.
            previous = signal.signal(signal.SIGTERM, lambda *_: signalled.set())
            stack.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        yield lambda: yes if signalled.is_set() else no
