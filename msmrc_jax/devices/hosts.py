"""Several processes as one program: joining them, and making them agree."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from msmrc_jax.dataset.packing import round_up
from msmrc_jax.errors import InputError

T = TypeVar("T")

# After this long without a sign of one process, the others exit.
_HEARTBEAT_SECONDS = 60


def connect() -> None:
    """Joins the processes that $MSMRC_DISTRIBUTED describes. Without it, looks for none."""
    where = os.environ.get("MSMRC_DISTRIBUTED")
    if not where or jax.distributed.is_initialized():
        return
    arguments = {} if where == "auto" else _named_cluster(where)
    # That service swallows SIGTERM everywhere; the training loop has its own agreement.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **arguments)
    except ValueError as error:
        raise InputError(
            f"MSMRC_DISTRIBUTED={where} found no cluster ({error}); unset it, or give HOST:PORT"
        ) from error
    # The first collective opens the connections, and times out unless all arrive together.
    gather(None)


def is_first() -> bool:
    """Whether this is the process that writes what is written once."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Every process's JSON value, in order. All processes must call this together."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(round_up(longest, 4096)), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Waits for every process to end the block. A mistake that one finds is raised in all."""
    try:
        yield
    except (InputError, OSError) as error:
        gather(str(error))
        raise
    for index, message in enumerate(gather(None)):
        if message is not None:
            raise InputError(f"process {index}: {message}")


def on_first(work: Callable[[], T]) -> T:
    """Runs `work` in the first process, and gives all of them its JSON result or its mistake."""
    result: Any = None
    with failing_together():
        if is_first():
            result = work()
    return gather(result)[0]


def require_same(values: Mapping[str, Any]) -> None:
    """Processes that were given different work would hang, or worse, so they are refused."""
    first, *others = gather(dict(values))
    for index, other in enumerate(others, 1):
        if differing := sorted(key for key in first | other if first.get(key) != other.get(key)):
            raise InputError(
                f"processes 0 and {index} differ in {', '.join(differing)}; give every process the"
                " same command and the same files"
            )


def _named_cluster(address: str) -> dict[str, Any]:
    count, index = (os.environ.get(f"MSMRC_PROCESS_{name}", "") for name in ("COUNT", "INDEX"))
    numbered = count.isdecimal() and index.isdecimal() and int(index) < int(count)
    if not re.fullmatch(r".+:\d+", address) or not numbered:
        raise InputError(
            f"MSMRC_DISTRIBUTED is {address!r}; use 'auto', or HOST:PORT with MSMRC_PROCESS_COUNT"
            " and an MSMRC_PROCESS_INDEX below it"
        )
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
    }
