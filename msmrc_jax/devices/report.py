"""Says what a process computes on."""

import collections
import functools
import logging
from pathlib import Path

import jax

logger = logging.getLogger(__name__)

# NVIDIA's driver makes this file, and a container has it only if it was given a GPU.
NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")


@functools.cache
def log_devices() -> None:
    """Logs the devices of all processes, once, and warns if an NVIDIA GPU is left idle."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    listed = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    processes = jax.process_count()
    logger.info("Devices: %s%s.", listed, f", in {processes} processes" if processes > 1 else "")
    if jax.default_backend() == "cpu" and NVIDIA_DEVICE_FILE.exists():
        logger.warning(
            'This machine has an NVIDIA GPU, but JAX runs on the CPU. Install ".[cuda]", or'
            ' ".[cuda12]" for a driver before 580 or a GPU before Turing, and check that'
            " JAX_PLATFORMS and CUDA_VISIBLE_DEVICES do not hide it."
        )
