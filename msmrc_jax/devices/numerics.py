"""Chooses how a model is computed on its devices: the dtype and the attention back end."""

import logging
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.devices.kernel_check import kernel_fault
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.families import family_of

logger = logging.getLogger(__name__)

_BACKEND_NAMES = {
    "reference": "the plain reference",
    "cpu": "the CPU's own back end",
    "gpu": "cuDNN's fused kernel",
    "gpu_placeholder": "cuDNN's fused kernel",
    "tpu": "Pallas's fused kernel",
}
_WIDEST_HEAD = 128
FAILED_CHECK = "the kernel failed its check"


def choose_numerics(
    config: ConfigDict, architecture: Architecture, planned_device: Any = None
) -> Numerics:
    """The fastest way to compute the config's model. All processes must call this together.

    A fused kernel is first checked on this process's devices. A `planned_device` is one that can
    only be compiled for, so nothing is checked on it.
    """
    model = config.model
    platform = platform_of(planned_device)
    dtype = platform.auto_dtype if model.dtype == "auto" else model.dtype
    kernel = platform.fused_attention
    if _why_no_kernel(config, architecture, dtype, kernel):
        kernel = None
    elif planned_device is not None:
        # cuDNN can't be compiled without a driver.
        kernel = "gpu_placeholder" if kernel == "gpu" else kernel
    elif fault := _fault(kernel, dtype, architecture):
        name = _BACKEND_NAMES[str(kernel)]
        logger.warning("Attention goes on unfused, since %s failed its check: %s", name, fault)
        kernel = None
    forced = model.attention_backend == "reference"
    return Numerics(
        dtype=dtype,
        dropout=model.dropout,
        attention_dropout=model.attention_dropout,
        remat=model.remat,
        unfused_attention="reference" if forced else platform.unfused_attention,
        fused_attention=kernel,
        # Joined weights can't stay split by heads.
        joint_projection=platform.joint_projection and config.mesh.tensor == 1,
        recompute_activation=platform.recompute_activation and not model.remat,
        approximate_gelu=platform.approximate_gelu and dtype == "bfloat16",
    )


def why_unfused(
    config: ConfigDict,
    architecture: Architecture,
    numerics: Numerics,
    *,
    training: bool,
    device: Any = None,
) -> str | None:
    """Why attention does not run in a fused kernel, or None if it does."""
    if numerics.fused_attention is None:
        kernel = platform_of(device).fused_attention
        reason = _why_no_kernel(config, architecture, numerics.dtype, kernel)
        return reason or FAILED_CHECK
    if training and numerics.attention_dropout:
        return "the kernels have no repeatable dropout, and model.attention_dropout is not 0"
    return None


def describe_numerics(
    config: ConfigDict,
    architecture: Architecture,
    numerics: Numerics,
    *,
    training: bool,
    device: Any = None,
) -> str:
    """One sentence for the log: the dtype, the attention back end, and why it is not fused."""
    reason = why_unfused(config, architecture, numerics, training=training, device=device)
    work = f"{'Training' if training else 'Predicting'} in {numerics.dtype}"
    if reason is None:
        return f"{work}. Attention: {_BACKEND_NAMES[str(numerics.fused_attention)]}."
    return f"{work}. Attention: {_BACKEND_NAMES[numerics.unfused_attention]}, since {reason}."


def _why_no_kernel(
    config: ConfigDict, architecture: Architecture, dtype: str, kernel: str | None
) -> str | None:
    if config.model.attention_backend == "reference":
        return "model.attention_backend asks for it"
    if kernel is None:
        return "only GPUs and TPUs have a fused kernel"
    if family_of(architecture).has_bias_for_each_row:
        return "this model's attention has a bias for each row, which the kernels don't take"
    if architecture.head_width > _WIDEST_HEAD:
        return f"the kernels take heads up to {_WIDEST_HEAD} wide"
    if kernel == "gpu" and dtype != "bfloat16":
        return "cuDNN's kernel needs bfloat16, and the dtype is float32"
    return None


def _fault(kernel: str | None, dtype: str, architecture: Architecture) -> str | None:
    with_bias = family_of(architecture).has_position_bias
    fault = kernel_fault(kernel, dtype, architecture.head_width, with_bias)
    if fault is None and architecture.generative:
        return kernel_fault(kernel, dtype, architecture.head_width, with_bias=False, cross=True)
    if fault is None and architecture.local_reach:
        return kernel_fault(kernel, dtype, architecture.head_width, with_bias=True, cross=True)
    return fault
