"""JAX's cache of compiled programs: where it is, when it is safe, and mending it."""

import contextlib
import functools
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from msmrc_jax import storage
from msmrc_jax.storage import default_cache_dir

logger = logging.getLogger(__name__)

_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
# JAX's warning. It then compiles the program again, but never overwrites the entry.
_DAMAGE_WARNING = r"Error reading persistent compilation cache entry for '([^']+)'"


def configure() -> None:
    """Turns the cache on, and has damaged entries replaced. Call before JAX is imported."""
    os.environ.setdefault(_FOLDER_VARIABLE, str(default_cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    warnings.filterwarnings("always", _DAMAGE_WARNING)
    warnings.showwarning = functools.partial(_remove_damaged_and_show, warnings.showwarning)


@contextlib.contextmanager
def only_if_shared() -> Iterator[None]:
    """Wraps the joining of several processes, whose GPUs can hang if their caches differ."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    from msmrc_jax.devices import hosts

    is_enabled = jax.config.values["jax_enable_compilation_cache"]
    name = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_enable_compilation_cache", False)
    yield
    if not all(hosts.gather(bool(is_enabled and name))):
        return
    if len(hosts.sharing(storage.as_path(name))) == jax.process_count():
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()  # JAX remembers that it was off.
    else:
        logger.info("The hosts do not share $%s, so programs are not cached.", _FOLDER_VARIABLE)


def _remove_damaged_and_show(show: Callable[..., None], message: Any, *details: Any) -> None:
    """The warning names only the program, so its entries for other shapes go too."""
    if damaged := re.match(_DAMAGE_WARNING, str(message)):
        with contextlib.suppress(OSError):
            for entry in storage.as_path(os.environ[_FOLDER_VARIABLE]).glob(f"{damaged[1]}-*"):
                entry.unlink(missing_ok=True)
    show(message, *details)
