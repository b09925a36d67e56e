"""TPU slices and GPU nodes to compile for, without having them. Imports JAX only when used."""

import importlib.util
import os
from typing import Any

from msmrc_jax.devices.chips import GPUS, Gpu, chip_named
from msmrc_jax.errors import InputError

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
            target_config=_target_config(GPUS[kind]),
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


def _target_config(gpu: Gpu) -> str:
    """XLA's `GpuTargetConfigProto`, as text."""
    major, minor = gpu.compute_capability
    chip = chip_named(gpu.device_kind)
    assert chip is not None
    # Hopper and later have instructions that only that very architecture runs.
    extension = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    return f"""
        platform_name: "CUDA"
        device_description_str: "{gpu.device_kind}"
        dnn_version_info {{ major: 9 minor: 12 }}
        gpu_device_info {{
          cuda_compute_capability {{ major: {major} minor: {minor} {extension} }}
          core_count: {gpu.multiprocessors}
          clock_rate_ghz: {gpu.clock_ghz}
          device_memory_size: {int(chip.memory_gib * 2**30)}
          memory_bandwidth: {gpu.bandwidth_gb * 10**9}
          l2_cache_size: {gpu.l2_cache_mib * 2**20}
          shared_memory_per_core: {gpu.shared_memory_kib * 1024}
          shared_memory_per_block_optin: {(gpu.shared_memory_kib - 1) * 1024}
          shared_memory_per_block: 49152
          fpus_per_core: {64 if (major, minor) == (8, 0) else 128}
          threads_per_core_limit: {1536 if minor else 2048}
          threads_per_block_limit: 1024
          threads_per_warp: 32
          registers_per_core_limit: 65536
          registers_per_block_limit: 65536
          block_dim_limit_x: 2147483647
          block_dim_limit_y: 65535
          block_dim_limit_z: 65535
        }}
    """
