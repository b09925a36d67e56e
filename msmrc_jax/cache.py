"""Where downloads and prepared data are kept."""

import os
from pathlib import Path


def default_cache_dir() -> Path:
    """$MSMRC_CACHE_DIR, else msmrc_jax under $XDG_CACHE_HOME or ~/.cache. It is not created."""
    if chosen := os.environ.get("MSMRC_CACHE_DIR"):
        return Path(chosen).expanduser()
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return user_cache / "msmrc_jax"
