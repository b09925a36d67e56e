"""Published facts about accelerators, from `chips.toml`."""

import re
from typing import NamedTuple

from msmrc_jax.storage import shipped_table


class Chip(NamedTuple):
    """What JAX counts as one device."""

    peak_tflops: float  # Dense bfloat16.
    memory_gib: float


class Gpu(NamedTuple):
    """What XLA's compiler needs to know about a GPU."""

    device_kind: str
    compute_capability: list[int]  # Major and minor.
    multiprocessors: int
    shared_memory_kib: int  # Of each multiprocessor.
    l2_cache_mib: int
    bandwidth_gb: int
    clock_ghz: float


_FACTS = shipped_table("devices/chips.toml")
CHIPS = {kind: Chip(**fields) for kind, fields in _FACTS["chips"].items()}
GPUS = {name: Gpu(**fields) for name, fields in _FACTS["gpus"].items()}


def chip_named(device_kind: str) -> Chip | None:
    """The facts about a kind of JAX device, or None if it is not in the table."""
    if "MIG" in device_kind:  # A slice of a GPU has only part of its peak.
        return None
    for name, chip in CHIPS.items():
        if re.match(rf"{re.escape(name)}\b", device_kind):
            return chip
    return None
