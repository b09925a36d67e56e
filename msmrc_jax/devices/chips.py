"""Published facts about accelerators, and TPU slices to compile for without having them."""

import importlib.util
import os
from typing import Any, NamedTuple

from msmrc_jax.errors import InputError


class Chip(NamedTuple):
    peak_tflops: float  # Dense bfloat16.
    memory_gib: float


# By the start of JAX's `device_kind`; the first match counts.
CHIPS = {
    "TPU v4": Chip(275, 32),
    "TPU v5 lite": Chip(197, 16),
    "TPU v5e": Chip(197, 16),
    "TPU v5": Chip(459, 95),
    "TPU v6": Chip(918, 32),
    "NVIDIA A100": Chip(312, 40),
    "NVIDIA H100 PCIe": Chip(756, 80),
    "NVIDIA H100 80GB": Chip(989, 80),
}
_FLAT = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
# These generations are named by their cores, of which a chip has two.
_CUBIC = {8: "2x2x1", 16: "2x2x2", 32: "2x2x4", 64: "2x4x4", 128: "4x4x4", 256: "4x4x8"}
_GRIDS = {"v4": _CUBIC, "v5e": _FLAT, "v5p": _CUBIC, "v6e": _FLAT}
# Without these libtpu asks the cloud's metadata server what machine it is on.
_OFFLINE_LIBTPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "JAX_PLATFORMS": "cpu",
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}


def chip_of(device: Any) -> Chip | None:
    return next((c for kind, c in CHIPS.items() if device.device_kind.startswith(kind)), None)


def tpu_devices(topology: str) -> list[Any]:
    """Compile-only devices for a name such as "v5e-16". Call it before JAX is imported."""
    generation, _, size = topology.replace("v5litepod", "v5e").partition("-")
    grids = _GRIDS.get(generation, {})
    if not size.isdecimal() or int(size) not in grids:
        known = "; ".join(f"{g}-{', '.join(map(str, sizes))}" for g, sizes in _GRIDS.items())
        raise InputError(f"there is no topology {topology!r}; use one of {known}")
    if importlib.util.find_spec("libtpu") is None:
        raise InputError('compiling for a TPU needs libtpu: pip install ".[tpu]", on x86-64 Linux')
    # Compiling claims no chip, so it need not wait for libtpu's lock.
    os.environ.update(_OFFLINE_LIBTPU, ALLOW_MULTIPLE_LIBTPU_LOAD="1")
    from jax.experimental import topologies

    description = topologies.get_topology_desc(
        f"{generation}:{grids[int(size)]}",
        platform="tpu",
        chip_config_name="megacore" if grids is _CUBIC else "default",
        chips_per_host_bounds=(2, 2, 1),
    )
    return description.devices
