"""Published facts about accelerators, from which a program can be compiled without having them.

It imports JAX only when it is asked for devices.
"""

import importlib.util
import os
import re
from typing import Any, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.storage import shipped_table

_FACTS = shipped_table("devices/chips.toml")
GPUS = _FACTS["gpus"]
_GPUS_PER_NODE = 8

_FLAT_GRIDS = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
# These generations are named by their cores, of which a chip has two.
_CUBIC_GRIDS = {8: "2x2x1", 16: "2x2x2", 32: "2x2x4", 64: "2x4x4", 128: "4x4x4", 256: "4x4x8"}
_TPU_GRIDS = {"v4": _CUBIC_GRIDS, "v5e": _FLAT_GRIDS, "v5p": _CUBIC_GRIDS, "v6e": _FLAT_GRIDS}

_OFFLINE_LIBTPU = {
    # Without these libtpu asks the cloud's metadata server what machine it is on.
    "TPU_SKIP_MDS_QUERY": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    # Compiling claims no chip, so it need not wait for libtpu's lock.
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


class Chip(NamedTuple):
    """What JAX counts as one device."""

    peak_tflops: float  # Dense bfloat16.
    memory_gib: float


def chip_named(device_kind: str) -> Chip | None:
    """The facts about a kind of JAX device, or None if it is not in the table."""
    if "MIG" in device_kind:  # A slice of a GPU has only part of its peak.
        return None
    for name, fields in _FACTS["chips"].items():
        if re.match(rf"{re.escape(name)}\b", device_kind):
            return Chip(**fields)
    return None


def prepare_environment(topology: str) -> None:
    """Checks a name such as "v5e-16" or "h100-8". Call it before JAX is imported."""
    kind, _ = _parse(topology)
    if kind in GPUS:
        if not any(map(importlib.util.find_spec, ("jax_cuda13_plugin", "jax_cuda12_plugin"))):
            raise InputError(
                "compiling for a GPU needs JAX's CUDA plugin, though no GPU: pip install"
                ' ".[cuda]", on Linux'
            )
        # The plugin would otherwise look for a driver before it offers its compiler.
        os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    elif importlib.util.find_spec("libtpu") is None:
        raise InputError('compiling for a TPU needs libtpu: pip install ".[tpu]", on x86-64 Linux')
    os.environ.update(_OFFLINE_LIBTPU, JAX_PLATFORMS="cpu")
    # What is compiled for absent devices must never be mistaken for a program to run.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


def planned_devices(topology: str) -> list[Any]:
    """Devices that can be compiled for, and can't run anything."""
    prepare_environment(topology)
    from jax.experimental import topologies

    kind, count = _parse(topology)
    if kind in GPUS:
        per_node = min(count, _GPUS_PER_NODE)
        return topologies.get_topology_desc(
            kind,
            platform="cuda",
            target_config=_target_config(**GPUS[kind]),
            topology=f"1x{count // per_node}x{per_node}",
        ).devices
    grids = _TPU_GRIDS[kind]
    return topologies.get_topology_desc(
        f"{kind}:{grids[count]}",
        platform="tpu",
        chip_config_name="megacore" if grids is _CUBIC_GRIDS else "default",
        chips_per_host_bounds=(2, 2, 1),
    ).devices


def _parse(topology: str) -> tuple[str, int]:
    """The kind of chip, and the number in the topology's name."""
    name = topology.lower().replace("v5litepod", "v5e")
    if name in GPUS:
        return name, 1
    kind, _, number = name.rpartition("-")
    count = int(number) if number.isdecimal() else 0
    whole_nodes = count <= _GPUS_PER_NODE or count % _GPUS_PER_NODE == 0
    if (kind in GPUS and count and whole_nodes) or count in _TPU_GRIDS.get(kind, {}):
        return kind, count
    tpus = "; ".join(f"{tpu}-{', '.join(map(str, sizes))}" for tpu, sizes in _TPU_GRIDS.items())
    raise InputError(
        f"there is no topology {topology!r}; use one of {tpus}; or one of {', '.join(GPUS)} with a"
        f" count up to {_GPUS_PER_NODE} or a multiple of it, as in h100-8"
    )


def _target_config(device_kind: str, compute_capability: list[int], info: dict[str, float]) -> str:
    """XLA's `GpuTargetConfigProto`, as text."""
    major, minor = compute_capability
    chip = chip_named(device_kind)
    assert chip is not None
    fields = _FACTS["every_gpu"] | info | {"device_memory_size": int(chip.memory_gib * 2**30)}
    # Hopper and later have instructions that only that very architecture runs.
    extension = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    return f"""
        platform_name: "CUDA"
        device_description_str: "{device_kind}"
        dnn_version_info {{ major: 9 minor: 12 }}
        gpu_device_info {{
          cuda_compute_capability {{ major: {major} minor: {minor} {extension} }}
          {" ".join(f"{name}: {value}" for name, value in fields.items())}
        }}
    """
