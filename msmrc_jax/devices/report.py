"""Names the devices that a process computes on, and explains an NVIDIA GPU that it does not use."""

import collections
import importlib.metadata
import logging
import os
import shutil
import subprocess
from typing import NamedTuple

import jax

logger = logging.getLogger(__name__)

# The oldest driver, and the oldest compute capability, that each CUDA version supports in JAX.
_CUDA_NEEDS = {13: (580, 7.5), 12: (525, 5.2)}
_QUERY_SECONDS = 10


class NvidiaGpu(NamedTuple):
    name: str
    driver: int
    compute_capability: float


def log_devices() -> None:
    """Logs the devices of all processes, and warns if an NVIDIA GPU is left idle."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    listed = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    processes = jax.process_count()
    logger.info("Devices: %s%s.", listed, f", in {processes} processes" if processes > 1 else "")
    if jax.default_backend() == "cpu" and (reason := why_gpu_is_unused()):
        logger.warning("This machine has an NVIDIA GPU, but JAX runs on the CPU: %s.", reason)


def why_gpu_is_unused() -> str | None:
    """For a process on the CPU: the cause and its fix, or None if there is no NVIDIA GPU."""
    if shutil.which("nvidia-smi") is None:
        has_device_file = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/nvidia0")
        return _explain(None) if has_device_file else None
    try:
        gpu = _query_gpu()
    except subprocess.CalledProcessError as error:
        said = (error.stdout + error.stderr).strip().partition("\n")[0]
        # Images for CUDA carry nvidia-smi to machines that have no GPU.
        return f"nvidia-smi fails ({said})" if os.path.exists("/dev/nvidiactl") else None
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return _explain(None)
    return gpu and _explain(gpu)


def _query_gpu() -> NvidiaGpu | None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=_QUERY_SECONDS, check=True)
    if not done.stdout.strip():
        return None
    name, driver, capability = done.stdout.splitlines()[0].rsplit(",", 2)
    return NvidiaGpu(name.strip(), int(driver.split(".")[0]), float(capability))


def _explain(gpu: NvidiaGpu | None) -> str:
    platforms = os.environ.get("JAX_PLATFORMS", "")
    if platforms.startswith("cpu"):
        return f"JAX_PLATFORMS is {platforms}; unset it to use the GPU"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it; unset that to use the GPU"

    supported = [
        version
        for version, (driver, capability) in _CUDA_NEEDS.items()
        if gpu is None or (gpu.driver >= driver and gpu.compute_capability >= capability)
    ]
    installed = [version for version in _CUDA_NEEDS if _is_installed(f"jax-cuda{version}-plugin")]
    if set(installed) & set(supported):
        return f"its CUDA plugin did not start ({_plugin_error()})"
    found = gpu and f"the {gpu.name} (compute capability {gpu.compute_capability})"
    if gpu and not supported:
        return f"{found} with driver {gpu.driver} is too old for CUDA 12; upgrade the driver"
    fix = f'pip install ".[{"cuda" if supported[0] == 13 else "cuda12"}]"'
    if gpu and installed:
        return f"{found} with driver {gpu.driver} is too old for CUDA {installed[0]}; {fix}"
    return f"JAX is installed without CUDA; {fix}"


def _is_installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


def _plugin_error() -> str:
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return "JAX gives no cause"
