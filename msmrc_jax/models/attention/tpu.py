"""Attention on a TPU, with Pallas's flash attention."""

import functools

import jax.numpy as jnp

from msmrc_jax.models.attention.inputs import Bias, Keys, Queries, SegmentMask, pad_to_multiple

# The kernel works on blocks of queries and keys, and larger ones keep the chip busier.
_BLOCK_SIZES = (512, 256, 128)
_whole_blocks = functools.partial(pad_to_multiple, multiple=min(_BLOCK_SIZES))


def attend(
    queries: Queries, keys: Keys, values: Keys, mask: SegmentMask, bias: Bias | None = None
) -> Queries:
    # Pallas takes a second to import.
    from jax.experimental.pallas.ops.tpu import flash_attention as pallas

    rows, query_length, _, _ = queries.shape
    if bias is not None:
        # This kernel takes a bias only for every row.
        bias = _whole_blocks(_whole_blocks(bias.astype(queries.dtype), axis=1), axis=2)
        bias = jnp.broadcast_to(bias, (rows, *bias.shape))
    queries, keys, values = (
        _whole_blocks(x.swapaxes(1, 2), axis=2) for x in (queries, keys, values)
    )
    # The added tokens form a sequence of their own.
    segment_ids = pallas.SegmentIds(*(_whole_blocks(ids, axis=1, fill=-1) for ids in mask))
    query_block = _largest_block(queries.shape[2])
    key_block = _largest_block(keys.shape[2])
    block_sizes = pallas.BlockSizes(
        block_b=1,
        block_q=query_block,
        block_k_major=key_block,
        block_k=key_block,
        block_q_major_dkv=query_block,
        block_q_dkv=query_block,
        block_k_major_dkv=key_block,
        block_k_dkv=key_block,
        block_q_dq=query_block,
        # This kernel stores a value for each query and each key of a block. With a block of all
        # the keys, that would be as large as the attention weights.
        block_k_major_dq=min(_BLOCK_SIZES),
        block_k_dq=min(_BLOCK_SIZES),
    )
    output = pallas.flash_attention(
        queries, keys, values, bias, segment_ids, block_sizes=block_sizes
    )
    return output[:, :, :query_length].swapaxes(1, 2)


def _largest_block(length: int) -> int:
    return next(size for size in _BLOCK_SIZES if length % size == 0)
