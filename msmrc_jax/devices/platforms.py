"""The tuning of each platform: every choice that differs between a CPU, a GPU and a TPU.

The CPU's values are measured. The accelerators' follow from their tile sizes and memory.
"""

import dataclasses
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Platform:
    """Batch sizes are for one device, and a program is compiled for each that is used."""

    auto_dtype: str  # What `model.dtype=auto` computes in.
    unfused_attention: str  # Back ends, by their name in `models.attention`.
    fused_attention: str | None
    joint_projection: bool  # Whether queries, keys and values come from one matrix product.
    # The compiler's options that make a step give the same bits each time.
    deterministic_options: tuple[tuple[str, bool], ...]
    row_length_multiple: int  # Of the rows that training packs.
    prediction_lengths: tuple[int, ...]  # The lengths that prediction's rows are padded to.
    prediction_packed_length: int  # Short sequences share rows of this length.
    prediction_batch_rows: tuple[int, ...]
    # A batch is padded to the next size if it fills this share of it, and is split otherwise.
    prediction_min_fill: float
    search_pool_sizes: tuple[int, ...]  # Questions that a generator searches at once.
    search_refill_share: float  # How much of the pool must be idle before more are admitted.


# A CPU is fastest on small batches that stay near its caches, and pays in full for any padding.
CPU = Platform(
    auto_dtype="float32",
    unfused_attention="cpu",
    fused_attention=None,
    joint_projection=False,
    deterministic_options=(),
    row_length_multiple=16,
    prediction_lengths=(64, 128, 192, 256, 384, 512),
    prediction_packed_length=192,
    prediction_batch_rows=(1, 2, 4, 8),
    prediction_min_fill=1.0,
    search_pool_sizes=(1, 4, 16),
    search_refill_share=0.0,
)
# An accelerator needs tens of thousands of tokens in a batch, and compiles each shape slowly.
GPU = Platform(
    auto_dtype="bfloat16",
    unfused_attention="reference",
    fused_attention="gpu",
    joint_projection=True,
    # Scatter-adds, such as an embedding's gradient, otherwise add in any order.
    deterministic_options=(("xla_gpu_exclude_nondeterministic_ops", True),),
    row_length_multiple=64,
    prediction_lengths=(128, 256, 512),
    prediction_packed_length=256,
    prediction_batch_rows=(1, 8, 32, 128),
    prediction_min_fill=0.25,
    search_pool_sizes=(1, 16, 64),
    search_refill_share=0.25,
)
TPU = dataclasses.replace(
    GPU, fused_attention="tpu", deterministic_options=(), row_length_multiple=128
)

_PLATFORMS = {"cpu": CPU, "gpu": GPU, "tpu": TPU}
# Other accelerators have no kernel here.
_OTHER = dataclasses.replace(GPU, fused_attention=None, deterministic_options=())


def platform_of(device: Any = None) -> Platform:
    """The tuning for a JAX device, by default the one that this process computes on."""
    name = jax.default_backend() if device is None else device.platform
    return _PLATFORMS.get(name, _OTHER)
