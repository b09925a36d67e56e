"""Chooses how a model is computed on its devices, and says so: the dtype and the attention."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from msmrc_jax.config.answering import ModelSpec
from msmrc_jax.devices.kernel_check import kernel_fault
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.families import family_of

logger = logging.getLogger(__name__)

_WIDEST_HEAD = 128
FAILED_CHECK = "the kernel failed its check"

# NVIDIA's driver makes this file, and a container has it only if it was given a GPU.
NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")


def choose_numerics(
    spec: ModelSpec, backend: str = "auto", planned_device: Any = None, deterministic: bool = False
) -> Numerics:
    """The fastest way to compute a model. All processes must call this together.

    `backend` is `model.attention_backend`. A fused kernel is first checked on this process's
    devices. A `planned_device` is one that can only be compiled for, so nothing is checked on it.
    """
    platform = platform_of(planned_device)
    dtype = platform.auto_dtype if spec.dtype == "auto" else spec.dtype
    kernel = platform.fused_attention
    if _why_no_kernel(spec.architecture, backend, dtype, kernel):
        kernel = None
    elif planned_device is not None:
        # cuDNN can't be compiled without a driver.
        kernel = "gpu_placeholder" if kernel == "gpu" else kernel
    elif fault := _fault(kernel, dtype, spec.architecture, deterministic):
        logger.warning("Attention goes on unfused, since the kernel failed its check: %s", fault)
        kernel = None
    return Numerics(
        dtype=dtype,
        dropout=0.0,
        attention_dropout=0.0,
        unfused_attention="reference" if backend == "reference" else platform.unfused_attention,
        fused_attention=kernel,
        joint_projection=platform.joint_projection,
        recompute_activation=platform.recompute_activation,
        approximate_gelu=platform.approximate_gelu and dtype == "bfloat16",
    )


def for_training(numerics: Numerics, config: ConfigDict) -> Numerics:
    """Adds a config's dropout, and its ways of saving memory."""
    return dataclasses.replace(
        numerics,
        dropout=config.model.dropout,
        attention_dropout=config.model.attention_dropout,
        remat=config.model.remat,
        # Joined weights can't stay split by heads.
        joint_projection=numerics.joint_projection and config.mesh.tensor == 1,
        recompute_activation=numerics.recompute_activation and not config.model.remat,
    )


def why_unfused(spec: ModelSpec, numerics: Numerics, backend: str, device: Any) -> str | None:
    """Why attention does not run in a fused kernel, or None if it does."""
    if numerics.fused_attention is None:
        kernel = platform_of(device).fused_attention
        return _why_no_kernel(spec.architecture, backend, numerics.dtype, kernel) or FAILED_CHECK
    if numerics.attention_dropout:
        return "the kernels have no repeatable dropout, and model.attention_dropout is not 0"
    return None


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


def _why_no_kernel(
    architecture: Architecture, backend: str, dtype: str, kernel: str | None
) -> str | None:
    if backend == "reference":
        return "model.attention_backend asks for the reference"
    if kernel is None:
        return "only GPUs and TPUs have a fused kernel"
    if family_of(architecture).has_bias_for_each_row:
        return "this model's attention has a bias for each row, which the kernels don't take"
    if architecture.head_width > _WIDEST_HEAD:
        return f"the kernels take heads up to {_WIDEST_HEAD} wide"
    if kernel == "gpu" and dtype != "bfloat16":
        return "cuDNN's kernel needs bfloat16, and the dtype is float32"
    return None


def _fault(
    kernel: str | None, dtype: str, architecture: Architecture, deterministic: bool
) -> str | None:
    check = functools.partial(
        kernel_fault, kernel, dtype, architecture.head_width, deterministic=deterministic
    )
    fault = check(with_bias=family_of(architecture).has_position_bias)
    if fault is None and architecture.generative:
        return check(with_bias=False, cross=True)
    if fault is None and architecture.local_reach:
        return check(with_bias=True, cross=True)
    return fault
