"""An encoder's self-attention in one accelerator kernel, which never stores the weights."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from msmrc_jax.models.architecture import Architecture, Numerics

Heads = Float[Array, "rows heads length d"]
Segments = Int[Array, "rows length"]

_TPU_BLOCK = 128


def obstacle(architecture: Architecture, numerics: Numerics, platform: str) -> str | None:
    """Why no fused kernel computes this model's attention, if none does."""
    if architecture.family == "t5":
        return "the kernels can't learn T5's position bias"
    if numerics.attention_dropout:
        return "the kernels have no dropout, and model.attention_dropout is not 0"
    if architecture.head_width % 8 or architecture.head_width > 128:
        return "the kernels need heads of a width that is a multiple of 8, up to 128"
    if platform == "cpu":
        return "there is no kernel for a CPU"
    if platform != "tpu" and numerics.dtype != "bfloat16":
        return "cuDNN's kernel needs model.dtype=bfloat16"
    return None


def attend_fused(queries: Heads, keys: Heads, values: Heads, segments: Segments) -> Heads:
    """Runs on each device's own rows and heads, since the compiler can't split a kernel."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    kernel = tpu_kernel if device and device.device_kind.startswith("TPU") else gpu_kernel
    heads, rows = map(nn.logical_to_mesh_axes, [("batch", "features"), ("batch",)])
    split = jax.shard_map(
        kernel, in_specs=(heads, heads, heads, rows), out_specs=heads, check_vma=False
    )
    return split(queries, keys, values, segments)


def tpu_kernel(queries: Heads, keys: Heads, values: Heads, segments: Segments) -> Heads:
    from jax.experimental.pallas.ops.tpu.flash_attention import SegmentIds, flash_attention

    length = segments.shape[1]
    extra = (0, -length % _TPU_BLOCK)
    pad = functools.partial(jnp.pad, pad_width=[(0, 0), (0, 0), extra, (0, 0)])
    ids = jnp.pad(segments, [(0, 0), extra], constant_values=-1)
    mixed = flash_attention(pad(queries), pad(keys), pad(values), segment_ids=SegmentIds(ids, ids))
    return mixed[:, :, :length]


def gpu_kernel(queries: Heads, keys: Heads, values: Heads, segments: Segments) -> Heads:
    mixed = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        mask=segments[:, None, :, None] == segments[:, None, None, :],
        scale=1.0,
        implementation="cudnn",
    )
    return mixed.swapaxes(1, 2)
