"""Published facts about accelerators."""

import re
from typing import NamedTuple


class Chip(NamedTuple):
    """What JAX counts as one device."""

    peak_tflops: float  # Dense bfloat16.
    memory_gib: float


# By the first words of JAX's `device_kind`; the first match counts.
CHIPS = {
    "TPU v4": Chip(275, 32),
    "TPU v5 lite": Chip(197, 16),
    "TPU v5e": Chip(197, 16),
    "TPU v5p": Chip(459, 95),
    "TPU v5": Chip(459, 95),
    "TPU v6e": Chip(918, 32),
    "TPU v6": Chip(918, 32),
    "TPU7x": Chip(1153, 96),  # Half a chip: JAX shows each of its two cores as a device.
    "NVIDIA A100-SXM4-80GB": Chip(312, 79),
    "NVIDIA A100 80GB": Chip(312, 79),
    "NVIDIA A100": Chip(312, 39),
    "NVIDIA H100 PCIe": Chip(756, 79),
    "NVIDIA H100 NVL": Chip(835, 93),
    "NVIDIA H100": Chip(989, 79),
    "NVIDIA H200 NVL": Chip(835, 140),
    "NVIDIA H200": Chip(989, 140),
    "NVIDIA B200": Chip(2250, 178),
    "NVIDIA L4": Chip(121, 22),
    "NVIDIA L40S": Chip(362, 44),
}


def chip_named(device_kind: str) -> Chip | None:
    """The facts about a kind of JAX device, or None if it is not in the table."""
    if "MIG" in device_kind:  # A slice of a GPU has only part of its peak.
        return None
    for name, chip in CHIPS.items():
        if re.match(rf"{re.escape(name)}\b", device_kind):
            return chip
    return None
