"""JAX's cache of compiled programs: where it is, when it is safe, and mending it."""

import contextlib
import functools
import logging
import os
import re
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msmrc_jax import storage
from msmrc_jax.cache import default_cache_dir

logger = logging.getLogger(__name__)

_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
# JAX's warning. It then compiles the program again, but never overwrites the entry.
_DAMAGE_WARNING = r"Error reading persistent compilation cache entry for '([^']+)'"


def configure() -> None:
    """Turns the cache on, and has damaged entries replaced. Call before JAX is imported."""
    os.environ.setdefault(_FOLDER_VARIABLE, str(default_cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    warnings.filterwarnings("always", _DAMAGE_WARNING)
    warnings.showwarning = functools.partial(_remove_damaged_or_show, warnings.showwarning)


@contextlib.contextmanager
def only_if_shared() -> Iterator[None]:
    """Wraps the joining of several processes. The cache stays on only if all see one folder.

    Only the first process writes entries, and GPUs share the work of tuning a program's kernels. So
    where each node has its own folder, the others wait for a first process that is not compiling.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    is_enabled = jax.config.values["jax_enable_compilation_cache"]
    name = jax.config.values["jax_compilation_cache_dir"] if is_enabled else None
    jax.config.update("jax_enable_compilation_cache", False)
    yield
    if _is_shared(storage.as_path(name) if name else None):
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()  # JAX remembers that it was off.
    elif name:
        logger.info(
            "The hosts do not share %s, so compiled programs are not cached. Set %s to a shared"
            " folder to start faster.",
            name,
            _FOLDER_VARIABLE,
        )


def _is_shared(folder: Path | None) -> bool:
    """Whether every process sees a file that the first one writes. All call this together."""
    from msmrc_jax.devices import hosts

    probe_name = hosts.gather(f".shared-{uuid.uuid4().hex}")[0]
    probe = folder / probe_name if folder else None
    if probe and hosts.is_first():
        with contextlib.suppress(OSError):
            probe.parent.mkdir(parents=True, exist_ok=True)
            probe.write_text("")
    hosts.gather(None)  # Waits for the write.
    is_visible = False
    with contextlib.suppress(OSError):
        is_visible = probe is not None and probe.exists()
    is_shared = all(hosts.gather(is_visible))
    if probe and is_visible and hosts.is_first():
        probe.unlink()
    return is_shared


def _remove_damaged_or_show(show: Callable[..., None], message: Any, *details: Any) -> None:
    """Removes a program's entries when JAX can't read one, so that it is written afresh.

    The warning names only the program, so its entries for other shapes go too.
    """
    damaged = re.match(_DAMAGE_WARNING, str(message))
    if damaged:
        with contextlib.suppress(OSError):
            for entry in storage.children(storage.as_path(os.environ[_FOLDER_VARIABLE])):
                if entry.name.startswith(f"{damaged[1]}-"):
                    entry.unlink(missing_ok=True)
            logger.warning("A cached copy of %s was damaged, and is compiled again.", damaged[1])
            return
    show(message, *details)
