"""Process-wide settings, which a command may change and a library must not."""

import atexit
import ctypes
import gc
import importlib.abc
import io
import logging
import os
import platform
import sys
from typing import Any

from msmrc_jax.cache import default_cache_dir

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def configure() -> None:
    """Call before JAX is imported."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("msmrc_jax")
    logger.handlers, logger.propagate = [_AboveProgressBar()], False
    logger.setLevel(logging.INFO)
    os.environ.setdefault("NO_GCE_CHECK", "true")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(default_cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    sys.meta_path.insert(0, _NoTorchForSpacy())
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
    hosts.connect()
    target = results if hosts.is_first() else os.devnull
    sys.stdout = open(target, "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    if not hosts.is_first():
        logging.getLogger("msmrc_jax").setLevel(logging.ERROR)


def keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel, and XLA then pays a page fault for each reuse."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class _NoTorchForSpacy(importlib.abc.MetaPathFinder):
    """spaCy's thinc imports PyTorch wherever it is installed: seconds, for nothing that we use."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        compat = sys.modules.get("thinc.compat")
        if name == "torch" and compat is not None and not hasattr(compat, "has_torch"):
            raise ImportError("PyTorch is hidden from thinc")
