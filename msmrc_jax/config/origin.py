"""A config that remembers how it was made, so that it can be made again from older parts."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

# For each shipped config, by name, the dotted keys in which it differs from the defaults.
ShippedValues = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Origin:
    """The arguments of `load_config`, and the shipped configs that it read on the way."""

    source: str | None
    overrides: dict[str, Any]
    shipped: ShippedValues


class TrackedConfig(ConfigDict):
    """A config, or a section of one, that records which of its fields are assigned."""

    # ConfigDict makes a field of every ordinary attribute, so `object.__setattr__` sets these.
    origin: Origin | None = None
    assigned: frozenset[str] = frozenset()

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        object.__setattr__(self, "assigned", self.assigned | {name})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keeps the record in a copy."""
        super().__setstate__(state)
        object.__setattr__(self, "origin", state.get("origin"))
        object.__setattr__(self, "assigned", state.get("assigned", frozenset()))


def origin_of(config: ConfigDict) -> Origin | None:
    """None unless `load_config` made the config."""
    return config.origin if isinstance(config, TrackedConfig) else None


def set_origin(config: ConfigDict, origin: Origin) -> None:
    """Marks a config as freshly loaded: nothing in it has been assigned by the caller yet."""
    object.__setattr__(config, "origin", origin)
    for section in [config, *config.values()]:
        if isinstance(section, TrackedConfig):
            object.__setattr__(section, "assigned", frozenset())


def was_assigned(config: ConfigDict, key: str) -> bool:
    """Whether the caller set a dotted key after the config was loaded, even to the same value."""
    section_name, _, name = key.rpartition(".")
    section = config[section_name] if section_name else config
    return not isinstance(section, TrackedConfig) or name in section.assigned
