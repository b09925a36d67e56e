"""Resuming with the settings that a run started with, though a shipped config has since changed.

A run records the values of the shipped configs that it was built on. On resuming, the caller's
config is loaded once more with those values in place of today's. A key that then agrees with the
run was changed by the package, and keeps the run's value. Any other change is the caller's.
"""

from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.config.keys import KEYS
from msmrc_jax.config.loading import flatten, load_config, resolve, using_shipped_values
from msmrc_jax.config.origin import ShippedValues, origin_of, was_assigned


def shipped_values(config: ConfigDict) -> ShippedValues:
    """What a new run must record: the shipped configs that `config` was built on."""
    origin = origin_of(config)
    return origin.shipped if origin else {}


def values_to_keep(
    requested: ConfigDict, stored: ConfigDict, shipped_at_start: ShippedValues
) -> dict[str, Any]:
    """The run's values of the keys that differ only because a shipped config has changed.

    Args:
        requested: What the caller's line gives today.
        stored: The run's own config.
        shipped_at_start: The shipped configs as they were when the run started.
    """
    origin = origin_of(requested)
    current = resolve(flatten(requested))
    differing = [
        name for name in KEYS if current[name] != stored[name] and not was_assigned(requested, name)
    ]
    if origin is None or not origin.shipped or not differing:
        return {}
    with using_shipped_values(dict(shipped_at_start)):
        as_at_start = load_config(origin.source, origin.overrides)
    return {name: stored[name] for name in differing if as_at_start[name] == stored[name]}
