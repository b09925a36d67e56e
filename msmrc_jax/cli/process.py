"""Process-wide settings, which a command may change and a library must not."""

import atexit
import contextlib
import functools
import gc
import importlib.util
import io
import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from msmrc_jax import storage
from msmrc_jax.cli.output import escape_controls
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.workers import hide_torch_from_spacy

logger = logging.getLogger("msmrc_jax")

_ACCELERATOR_PACKAGES = ("jax_plugins", "libtpu")
_SECONDS_TO_CLEAN_UP = 15
_CACHE_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
# JAX's warning. It then compiles the program again, but never overwrites the entry.
_DAMAGE_WARNING = r"Error reading persistent compilation cache entry for '([^']+)'"


class Terminated(BaseException):
    """A signal asked the process to end. Like KeyboardInterrupt, it unwinds the whole stack."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


def configure() -> None:
    """Call once, before JAX is imported."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger.handlers = [_AboveProgressBar()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, _terminate)
    os.environ.setdefault(_CACHE_VARIABLE, str(storage.default_cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    warnings.filterwarnings("always", _DAMAGE_WARNING)
    warnings.showwarning = functools.partial(_remove_damaged_and_show, warnings.showwarning)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    hide_torch_from_spacy()
    if _will_compute_on_cpu():
        keep_freed_memory()
    # Searching all that JAX imports for cycles, at start and at exit, takes over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def join_hosts() -> None:
    """Joins the other processes. Only the first keeps its results and its progress messages."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    from msmrc_jax.devices import hosts

    # Gloo greets on standard output, so results get a descriptor of their own.
    results = os.dup(1)
    os.dup2(2, 1)
    # GPUs can hang if their hosts' caches differ, so the cache is off until it proves shared.
    is_enabled = jax.config.values["jax_enable_compilation_cache"]
    cache = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_enable_compilation_cache", False)
    hosts.connect()
    if not hosts.is_first():
        logger.setLevel(logging.ERROR)
    if all(hosts.gather(bool(is_enabled and cache))):
        if len(hosts.sharing(storage.as_path(cache))) == jax.process_count():
            jax.config.update("jax_enable_compilation_cache", True)
            compilation_cache.reset_cache()  # JAX remembers that it was off.
        else:
            logger.info("The hosts do not share $%s, so programs are not cached.", _CACHE_VARIABLE)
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
        tqdm.write(prefix + escape_controls(record.getMessage()), file=sys.stderr)


def _remove_damaged_and_show(show: Callable[..., None], message: Any, *details: Any) -> None:
    """Deletes a damaged compiled program. The warning names no shape, so all its shapes go."""
    if damaged := re.match(_DAMAGE_WARNING, str(message)):
        with contextlib.suppress(OSError):
            for entry in storage.as_path(os.environ[_CACHE_VARIABLE]).glob(f"{damaged[1]}-*"):
                entry.unlink(missing_ok=True)
    show(message, *details)
