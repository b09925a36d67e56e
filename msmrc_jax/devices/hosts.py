"""Several processes as one program: joining them, and making them agree."""

import contextlib
import json
import math
import os
import re
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from msmrc_jax import errors
from msmrc_jax.errors import InfrastructureError, InputError

T = TypeVar("T")

# After this long without a sign of one process, the others exit.
_HEARTBEAT_SECONDS = 60
# Gathered values are padded to a multiple of this, since each new length is compiled anew.
_GATHER_BYTES = 4096


def connect() -> None:
    """Joins the processes that $MSMRC_DISTRIBUTED describes. Without it, looks for none."""
    cluster = os.environ.get("MSMRC_DISTRIBUTED")
    if jax.distributed.is_initialized():
        return
    if not cluster:
        # A TPU slice's hosts find each other anyway, but Orbax could not save.
        if jax.process_count() > 1:
            raise InputError("this machine is one of several hosts; set MSMRC_DISTRIBUTED=auto")
        return
    arguments = {} if cluster == "auto" else _explicit_cluster(cluster)
    # That service swallows SIGTERM everywhere; the training loop has its own agreement.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **arguments)
    except ValueError as error:
        raise InputError(
            f"MSMRC_DISTRIBUTED={cluster} found no cluster ({error}); unset it, or give HOST:PORT"
        ) from error
    except (RuntimeError, OSError) as error:
        if "must be called before" in str(error):  # The caller has used JAX already.
            raise
        raise InfrastructureError(
            f"the other processes could not be joined ({errors.summary(error)})"
        ) from error
    # The first collective opens the connections, and times out unless all arrive together.
    gather(None)


def is_first() -> bool:
    """Whether this is the process that writes what is written once."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Returns every process's JSON value, in order. All processes must call this together."""
    if jax.process_count() == 1:
        return [value]
    encoded = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(encoded))).max())
    padded = encoded.ljust(math.ceil(longest / _GATHER_BYTES) * _GATHER_BYTES)
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Waits for every process to end the block. If one fails, all raise an error of that kind.

    The kinds are a user's mistake and a fault of the machinery. After any other error, such as a
    bug, the process exits alone, and the others find that they have lost it.
    """
    own_error = None
    try:
        yield
    except Exception as error:
        if errors.device_fault(error):
            raise  # A peer or a device may be gone, so there is no way to tell the others.
        if not (errors.is_infrastructure_fault(error) or isinstance(error, InputError | OSError)):
            raise
        own_error = error
    is_fault = own_error is not None and errors.is_infrastructure_fault(own_error)
    reports = gather(own_error and {"message": str(own_error), "is_fault": is_fault})
    failures = [(index, report) for index, report in enumerate(reports) if report]
    # A fault outranks a mistake, which it may have caused, and which a restart finds again.
    for index, report in failures:
        if report["is_fault"] and not is_fault:
            raise InfrastructureError(f"process {index}: {report['message']}") from own_error
    if own_error:
        raise own_error
    if failures:
        index, report = failures[0]
        raise InputError(f"process {index}: {report['message']}")


def on_first(work: Callable[[], T]) -> T:
    """Runs `work` in the first process, and gives all of them its JSON result or its error."""
    result: Any = None
    with failing_together():
        if is_first():
            result = work()
    return gather(result)[0]


def require_same(values: Mapping[str, Any]) -> None:
    """Refuses processes whose `values` differ, since different work would make them hang."""
    first, *others = gather(dict(values))
    for index, other in enumerate(others, 1):
        differing = sorted(key for key in first | other if first.get(key) != other.get(key))
        if differing:
            raise InputError(
                f"processes 0 and {index} differ in {', '.join(differing)}; give every process the"
                " same command and the same files"
            )


def sharing(folder: Path) -> list[int]:
    """The processes that see the same files in `folder` as this one. All call this together.

    A path may be one network folder, or another on each machine's disk. So each process puts a
    marker there, and those that find the same first marker share it.
    """
    markers = [folder / name for name in gather(f".marker-{uuid.uuid4().hex}")]
    own_marker = markers[jax.process_index()]
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        own_marker.write_text("")
    gather(None)  # Waits for the writes.
    first_found = own_marker
    with contextlib.suppress(OSError):
        first_found = next((marker for marker in markers if marker.exists()), own_marker)
    found = gather(first_found.name)
    with contextlib.suppress(OSError):
        own_marker.unlink()
    return [process for process, name in enumerate(found) if name == first_found.name]


def _explicit_cluster(address: str) -> dict[str, Any]:
    """The arguments of `jax.distributed.initialize` for a coordinator at HOST:PORT."""
    count = os.environ.get("MSMRC_PROCESS_COUNT", "")
    index = os.environ.get("MSMRC_PROCESS_INDEX", "")
    is_numbered = count.isdecimal() and index.isdecimal() and int(index) < int(count)
    if not re.fullmatch(r".+:\d+", address) or not is_numbered:
        raise InputError(
            f"MSMRC_DISTRIBUTED is {address!r}; use 'auto', or HOST:PORT with MSMRC_PROCESS_COUNT"
            " and an MSMRC_PROCESS_INDEX below it"
        )
    return {
        "coordinator_address": address,
        "coordinator_bind_address": _bind_address(address) if int(index) == 0 else address,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
    }


def _bind_address(address: str) -> str | None:
    """`address`, or None for all interfaces if its host's name would hide the coordinator.

    Debian resolves a machine's own name to 127.0.1.1, which no other machine can reach.
    """
    host = address.rpartition(":")[0]
    with contextlib.suppress(OSError):
        found = socket.gethostbyname(host)
        if found.startswith("127.") and host not in ("localhost", found):
            return None
    return address
