"""Settings: `keys.py` declares them, and `loading.py` turns files and overrides into a config."""

import importlib
from typing import TYPE_CHECKING, Any

from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import (
    KEYS,
    READER_SETTINGS,
    row_settings,
    settings_with,
    values_with,
    values_without,
)

if TYPE_CHECKING:
    from msmrc_jax.config.loading import config_names, flatten, load_config, resolve, with_settings

__all__ = [
    "KEYS",
    "READER_SETTINGS",
    "Trait",
    "config_names",
    "flatten",
    "load_config",
    "resolve",
    "row_settings",
    "settings_with",
    "values_with",
    "values_without",
    "with_settings",
]


def __getattr__(name: str) -> Any:
    """Imports `loading` on first use, so that `msmrc --help` does not wait for ml_collections."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.loading"), name)
