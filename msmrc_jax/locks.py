"""Keeps a second command out of a run's folder or an output, while the first one lives.

A local lock dies with its process. A bucket has no locks, so there the holder writes a lease,
and keeps rewriting a heartbeat beside it. Others watch for a change, so no clocks need to agree.
The lease itself is written once: a write that an outage has delayed can't bring it back.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from msmrc_jax import atomic, storage
from msmrc_jax.errors import InputError

logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 10.0
EXPIRY_SECONDS = 60.0

_HEARTBEAT = ".heartbeat"
# This process's lease on each remote path that it holds.
_own_leases: dict[Path, str] = {}


def holding(path: Path, lock: Path, refusal: str) -> contextlib.AbstractContextManager[object]:
    """Holds `path` by means of the file `lock`. Raises `refusal` if another command holds it."""
    if storage.is_remote(path):
        return _leased(path, f"{lock}.leases", refusal)
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(refusal) from None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Holds an output, and removes what a killed writer has left beside it."""
    lock = path.with_name(f"{atomic.hidden_name(path)}.lock")
    refusal = f"another command is writing {path}; wait, or use another name"
    with holding(path, lock, refusal), contextlib.ExitStack() as stack:
        if not storage.is_remote(path):
            stack.callback(lock.unlink, missing_ok=True)
            atomic.remove_abandoned(path)
        yield


def confirm(path: Path) -> None:
    """Raises if this process's lease on `path` ran out, as in an outage, and was taken over."""
    if path in _own_leases and not storage.buckets().exists(_own_leases[path]):
        raise InputError(f"another command has taken over {path}, while this one was out of reach")


@contextlib.contextmanager
def _leased(path: Path, folder: str, refusal: str) -> Iterator[None]:
    buckets = storage.buckets()
    if earlier := _leases(folder):
        logger.info("Waiting up to %d s to see whether %s is still in use.", EXPIRY_SECONDS, path)
    deadline = time.monotonic() + EXPIRY_SECONDS
    while earlier and time.monotonic() < deadline:
        time.sleep(RENEWAL_SECONDS / 5)
        current = _leases(folder)
        if current - earlier:
            raise InputError(refusal)
        earlier = current
    for expired, _ in earlier:
        with contextlib.suppress(FileNotFoundError):
            buckets.rm_file(expired)

    own = f"{folder}/{uuid.uuid4().hex}"
    released = threading.Event()
    renewal = threading.Thread(target=_renew, args=(own, released), daemon=True)
    renewal.start()
    try:
        buckets.pipe_file(own, b"")
        # Of two commands that start together, the later to write must see the other's lease.
        if sum(not name.endswith(_HEARTBEAT) for name, _ in _leases(folder)) > 1:
            raise InputError(refusal)
        _own_leases[path] = own
        yield
    finally:
        if _own_leases.get(path) == own:
            del _own_leases[path]
        released.set()
        renewal.join()
        for name in (own + _HEARTBEAT, own):
            with contextlib.suppress(Exception):  # What is left expires.
                buckets.rm_file(name)


def _leases(folder: str) -> set[tuple[str, str]]:
    """Each object's name and generation, which changes whenever it is written."""
    found = storage.buckets().find(folder, detail=True)
    return {(name, info["generation"]) for name, info in found.items() if not name.endswith("/")}


def _renew(lease: str, released: threading.Event) -> None:
    while not released.wait(RENEWAL_SECONDS):
        with contextlib.suppress(Exception):  # The next try may work, and `confirm` finds a loss.
            if storage.buckets().exists(lease):
                storage.buckets().pipe_file(lease + _HEARTBEAT, b"")
