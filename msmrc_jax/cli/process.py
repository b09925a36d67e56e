"""Process-wide settings, which a command may change and a library must not."""

import atexit
import gc
import importlib.util
import io
import logging
import os
import signal
import sys
import threading
from typing import Any

from msmrc_jax.cli import compilation_cache
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.workers import hide_torch_from_spacy

_ACCELERATOR_PACKAGES = ("jax_plugins", "libtpu")
_SECONDS_TO_CLEAN_UP = 15


class Terminated(BaseException):
    """A signal asked the process to end. Like KeyboardInterrupt, it unwinds the whole stack."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


def configure() -> None:
    """Call once, before JAX is imported."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("msmrc_jax")
    logger.handlers = [_AboveProgressBar()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, _terminate)
    compilation_cache.configure()
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    hide_torch_from_spacy()
    if _will_compute_on_cpu():
        keep_freed_memory()
    # Searching all that JAX imports for cycles, at start and at exit, takes over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def join_hosts() -> None:
    """Joins the other processes. Only the first keeps its results and its progress messages."""
    from msmrc_jax.devices import hosts

    # Gloo greets on standard output, so results get a descriptor of their own.
    results = os.dup(1)
    os.dup2(2, 1)
    with compilation_cache.only_if_shared():
        hosts.connect()
        if not hosts.is_first():
            logging.getLogger("msmrc_jax").setLevel(logging.ERROR)
    target = results if hosts.is_first() else os.devnull
    sys.stdout = open(target, "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115


def _will_compute_on_cpu() -> bool:
    """Decided without JAX: once its threads have started, the allocator's settings miss them."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.startswith("cpu")
    return not any(map(importlib.util.find_spec, _ACCELERATOR_PACKAGES))


def _terminate(number: int, _frame: Any) -> None:
    """Ends the command by an exception, so that its unfinished files are removed."""
    terminated = Terminated(number)
    # A second signal must not interrupt the cleaning up.
    signal.signal(number, lambda *_: None)
    # Cleaning up may wait for a host that has gone, and a finalizer may swallow the exception.
    deadline = threading.Timer(_SECONDS_TO_CLEAN_UP, os._exit, [terminated.status])
    deadline.daemon = True
    deadline.start()
    raise terminated


class _AboveProgressBar(logging.Handler):
    """Prints messages to standard error without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)
