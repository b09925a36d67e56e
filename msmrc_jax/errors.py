"""The two kinds of failure: a user's mistake, and a fault of the machinery."""

import errno
import os
import re
import sys
from collections.abc import Iterator


class InputError(ValueError):
    """A file, setting, argument or model that can't be used. The message gives cause and fix."""


class InfrastructureError(RuntimeError):
    """A lost host, a timeout or a passing storage fault. The same command may work next time."""


# What network file systems and sockets report. A full disk is left out: it needs a person.
_PASSING_ERROR_NUMBERS = {
    errno.EIO,
    errno.ESTALE,
    errno.ENOTCONN,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
}
# Base classes of Python, requests, aiohttp and Google's clients, named so that none is imported.
_PASSING_CLASSES = {
    "InfrastructureError",
    "TimeoutError",
    "ConnectionError",
    "Timeout",
    "ClientConnectionError",
    "ClientPayloadError",
    "ChunkedEncodingError",
    "RetryError",
    "TransportError",
}
# XLA and TensorStore have one class for all errors, and start its message with a status code.
_PASSING_STATUS = re.compile(
    r"(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|CANCELLED): "
    r"|[A-Z_]+: .*(Gloo .*failed|Connection (closed|reset) by peer|NCCL .*(remote|system) error"
    r"|remote process exited|Input/output error|Stale file handle|endpoint is not connected)",
    re.DOTALL,
)
_DEVICE_STATUS = re.compile(r"(RESOURCE_EXHAUSTED|INTERNAL|UNKNOWN|FAILED_PRECONDITION): ")
_TENSORSTORE_DETAILS = re.compile(
    r"\[(source locations|tensorstore_spec|os_error_code)=|: Error (open|read|writ|decod)ing "
)


def is_infrastructure_fault(error: BaseException) -> bool:
    """Whether `error`, which any library may have raised, is worth running the command again."""
    for cause in causes(error):
        # These two have been judged already, or mean that our reader has closed its pipe.
        if isinstance(cause, InputError | BrokenPipeError):
            return False
        if (
            any(kind.__name__ in _PASSING_CLASSES for kind in type(cause).__mro__)
            or (isinstance(cause, OSError) and cause.errno in _PASSING_ERROR_NUMBERS)
            or is_busy_server(cause)
            or _PASSING_STATUS.match(str(cause))
        ):
            return True
    return False


def device_fault(error: BaseException) -> str | None:
    """If JAX's runtime caused `error`, its message's first line, which starts with a status.

    On jit's fast path, which every call but the first takes, that is a plain ValueError.
    """
    jax = sys.modules.get("jax")  # A command that never imported JAX has no such error.
    for cause in causes(error):
        if jax is None or isinstance(cause, InputError | InfrastructureError):
            break
        text = str(cause)
        has_status = _DEVICE_STATUS.match(text) and not _TENSORSTORE_DETAILS.search(text)
        if isinstance(cause, jax.errors.JaxRuntimeError) or (
            isinstance(cause, ValueError) and has_status
        ):
            return text.partition("\n")[0]
    return None


def is_busy_server(error: BaseException) -> bool:
    """Whether `error` carries an HTTP status that asks the client to try again later."""
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(error, "code", None)
    if in_message := re.search(r"HTTP code: (\d+)\.$", str(error)):  # As TFDS reports it.
        status = int(in_message[1])
    return status in (408, 429, 500, 502, 503, 504)


def causes(error: BaseException) -> Iterator[BaseException]:
    """`error`, then the error that it was raised from, and so on."""
    cause: BaseException | None = error
    while cause is not None:
        yield cause
        cause = cause.__cause__


def summary(error: BaseException) -> str:
    """One short line on the first cause of a library's error, to quote in our own message."""
    *_, first_cause = causes(error)
    # TensorStore appends the system's error number and its whole specification, in brackets.
    if error_number := re.search(r"\[os_error_code='(\d+)'\]", str(first_cause)):
        return os.strerror(int(error_number[1]))
    text = re.split(r" \[\w+(?: \w+)?=", str(first_cause))[0]
    return " ".join(text.split())[-300:] or type(first_cause).__name__
