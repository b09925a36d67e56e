"""Says what a process computes on."""

import collections
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

logger = logging.getLogger(__name__)

# NVIDIA's driver makes this file, and a container has it only if it was given a GPU.
NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")


def log_devices(work: str, devices: Sequence[Any], manner: str) -> None:
    """Logs, say, "Training on the CPU, in float32." Warns if an NVIDIA GPU is left idle."""
    kinds = collections.Counter(device.device_kind for device in devices)
    listed = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    listed = "the CPU" if listed == "1 × cpu" else listed
    processes = len({device.process_index for device in devices})
    if processes > 1:
        listed += f" in {processes} processes"
    logger.info("%s on %s, %s.", work, listed, manner)
    if jax.default_backend() == "cpu" and NVIDIA_DEVICE_FILE.exists():
        logger.warning(
            'This machine has an NVIDIA GPU, but JAX runs on the CPU. Install ".[cuda]", or'
            ' ".[cuda12]" for a driver before 580 or a GPU before Turing, and check that'
            " JAX_PLATFORMS and CUDA_VISIBLE_DEVICES do not hide it."
        )
