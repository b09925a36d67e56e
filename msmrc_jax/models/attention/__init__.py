"""Attention: one interface, `attend`, with a back end for each platform behind it.

| Back end | Computes |
|---|---|
| `reference` | Anything, in plain JAX. The others are tested against it |
| `cpu` | Anything, arranged for XLA's CPU kernels |
| `gpu`, `tpu` | A `SegmentMask` without dropout, in one kernel that stores no weights |
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax

from msmrc_jax.models.attention import cpu, gpu, inputs, local, reference, tpu
from msmrc_jax.models.attention.inputs import Bias, Keys, LocalMask, Mask, Queries, SegmentMask

UNFUSED = {"reference": reference.attend, "cpu": cpu.attend}
FUSED: dict[str, Callable[..., Queries]] = {"gpu": gpu.attend, "tpu": tpu.attend}
FUSED["gpu_placeholder"] = functools.partial(gpu.attend, with_driver=False)


def attend(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask | LocalMask,
    bias: Bias | None = None,
    dropout: inputs.Dropout | None = None,
    *,
    unfused: str = "reference",
    fused: str | None = None,
) -> Queries:
    """Returns softmax(queries · keys + bias) · values, over the keys that `mask` allows.

    The caller scales the queries. The `fused` kernel is used where it applies, and the `unfused`
    back end everywhere else. A `LocalMask` takes no bias.
    """
    if isinstance(mask, LocalMask):
        back_end = functools.partial(attend, dropout=dropout, unfused=unfused, fused=fused)
        return local.attend(queries, keys, values, mask, back_end)
    if fused and isinstance(mask, SegmentMask) and dropout is None:
        return _on_each_device(fused, queries, keys, values, mask, bias)
    return UNFUSED[unfused](queries, keys, values, mask, bias, dropout)


def _on_each_device(
    name: str, queries: Queries, keys: Keys, values: Keys, mask: SegmentMask, bias: Bias | None
) -> Queries:
    """Runs a kernel on each device's own rows and heads, since the compiler can't split one."""
    kernel = FUSED[name]
    if not jax.sharding.get_abstract_mesh().empty:
        per_head = nn.logical_to_mesh_axes(("batch", None, "features"))
        per_row = nn.logical_to_mesh_axes(("batch",))
        bias_spec = nn.logical_to_mesh_axes(("features",))
        kernel = jax.shard_map(
            kernel,
            in_specs=(per_head, per_head, per_head, per_row, bias_spec),
            out_specs=per_head,
            check_vma=False,
        )
    return kernel(queries, keys, values, mask, bias)
