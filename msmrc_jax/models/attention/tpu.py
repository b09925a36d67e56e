"""An encoder's attention on a TPU, with Pallas's flash attention."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models.attention.inputs import Bias, Keys, Queries, SelfMask

# The kernel works on square blocks of queries and keys, and larger ones keep the chip busier.
_BLOCK_SIZES = (512, 256, 128)


def attend(
    queries: Queries, keys: Keys, values: Keys, mask: SelfMask, bias: Bias | None = None
) -> Queries:
    # Pallas takes a second to import.
    from jax.experimental.pallas.ops.tpu import flash_attention as pallas

    rows, length, _, _ = queries.shape
    extra = -length % min(_BLOCK_SIZES)
    block = next(size for size in _BLOCK_SIZES if (length + extra) % size == 0)

    def heads_first(array: Keys) -> Float[Array, "rows heads padded_length d"]:
        return jnp.pad(array.swapaxes(1, 2), ((0, 0), (0, 0), (0, extra), (0, 0)))

    # The added tokens form a sequence of their own.
    segments = jnp.pad(mask.segments, ((0, 0), (0, extra)), constant_values=-1)
    if bias is not None:
        bias = jnp.pad(bias.astype(queries.dtype), ((0, 0), (0, extra), (0, extra)))
        # This kernel takes a bias only for every row.
        bias = jnp.broadcast_to(bias, (rows, *bias.shape))
    output = pallas.flash_attention(
        heads_first(queries),
        heads_first(keys),
        heads_first(values),
        ab=bias,
        segment_ids=pallas.SegmentIds(segments, segments),
        block_sizes=pallas.BlockSizes(
            block_b=1,
            block_q=block,
            block_k_major=block,
            block_k=block,
            block_q_major_dkv=block,
            block_k_major_dkv=block,
            block_k_dkv=block,
            block_q_dkv=block,
            block_k_major_dq=block,
            block_k_dq=block,
            block_q_dq=block,
        ),
    )
    return output[:, :, :length].swapaxes(1, 2)
