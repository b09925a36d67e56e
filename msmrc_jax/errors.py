"""The two kinds of failure: a user's mistake, and a fault of the machinery."""

import errno
import os
import re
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


def is_busy_server(error: BaseException) -> bool:
    """Whether `error` carries an HTTP status that asks the client to try again later."""
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(error, "code", None)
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
