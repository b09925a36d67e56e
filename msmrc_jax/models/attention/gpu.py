"""Attention on an NVIDIA GPU, with cuDNN's flash attention.

cuDNN has no segment ids. It takes a mask only as a dense bias, whose gradient it then computes,
and which would expand T5's position bias to every row. So the mask travels in the queries and keys
instead: each gets a few more dimensions, whose dot product is exactly 0 within a sequence and
very negative between two. cuDNN then sees plain attention, with at most a [1, heads, q, k] bias.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from msmrc_jax.models.attention import inputs
from msmrc_jax.models.attention.inputs import Bias, Keys, Queries, SegmentMask

# cuDNN takes heads whose width is a multiple of this.
_WIDTH_MULTIPLE = 8
# On Hopper, cuDNN 9.15.1 to 9.25 gives NaN gradients where the keys number 64 modulo 128 and all
# of a query's logits are very negative (NVIDIA/cudnn-frontend#628).
_KEY_MULTIPLE = 128
# A packed row holds at most one sequence for this many tokens; see `dataset.packing`.
TOKENS_PER_SLOT = 16
# As many as eight dimensions give.
_MIN_CODES = 70


def attend(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: SegmentMask,
    bias: Bias | None = None,
    with_driver: bool = True,
) -> Queries:
    """Without a driver, cuDNN can't compile. What stands in is for planning, and not attention."""
    _, query_length, heads, head_width = queries.shape
    segment_count = max(1 + math.ceil(keys.shape[1] / TOKENS_PER_SLOT), _MIN_CODES)
    # A block of local attention has the ids of its whole row, so ids wrap around. Two sequences
    # that then share a code are further apart than local attention reaches.
    mask = SegmentMask(
        *(jnp.where(ids > 0, 1 + (ids - 1) % (segment_count - 1), 0) for ids in mask)
    )
    table = jnp.asarray(segment_codes(segment_count, head_width), queries.dtype)
    query_codes = table[mask.query_segments][:, :, None].repeat(heads, axis=2)
    key_codes = table[mask.key_segments][:, :, None].repeat(heads, axis=2)
    # The added keys have a code of zeros, so they belong to no query's sequence.
    keys, values, key_codes = (
        inputs.pad_to_multiple(array, _KEY_MULTIPLE, axis=1) for array in (keys, values, key_codes)
    )
    queries = jnp.concatenate([queries, query_codes], axis=-1)
    keys = jnp.concatenate([keys, (1 - key_codes) * inputs.MASKED_IN_KERNEL], axis=-1)
    values = jnp.concatenate([values, jnp.zeros_like(key_codes)], axis=-1)
    if bias is not None:  # With one, cuDNN takes only an even number of queries.
        queries = inputs.pad_to_multiple(queries, 2, axis=1)
        bias = inputs.pad_to_multiple(bias.astype(queries.dtype), 2, axis=1)
        bias = inputs.pad_to_multiple(bias, _KEY_MULTIPLE, axis=2)[None]
    kernel = _cudnn if with_driver else _placeholder
    return kernel(queries, keys, values, bias)[:, :query_length, :, :head_width]


@functools.cache
def segment_codes(count: int, head_width: int) -> Float[np.ndarray, "count code_width"]:
    """A vector of zeros and ones for each segment id, of a width that cuDNN accepts with a head's.

    All have the same number of ones. So `codes[a] · (1 - codes[b])` is 0 if a == b, and at least 1
    otherwise. Eight dimensions tell 70 segments apart.
    """
    width = -head_width % _WIDTH_MULTIPLE
    while math.comb(width, width // 2) < count:
        width += _WIDTH_MULTIPLE
    codes = np.zeros((count, width), np.float32)
    for code, ones in zip(codes, itertools.combinations(range(width), width // 2), strict=False):
        code[list(ones)] = 1
    return codes


def _cudnn(
    queries: Queries, keys: Keys, values: Keys, bias: Float[Array, "1 heads q k"] | None
) -> Queries:
    return jax.nn.dot_product_attention(
        queries, keys, values, bias, scale=1.0, implementation="cudnn"
    )


@jax.custom_vjp
def _placeholder(
    queries: Queries, keys: Keys, values: Keys, bias: Float[Array, "1 heads q k"] | None
) -> Queries:
    """Reads, saves and writes the same large arrays as cuDNN. Barriers keep it from being fused."""
    queries, keys, values, bias = jax.lax.optimization_barrier((queries, keys, values, bias))
    with jax.named_scope("attention_kernel"):
        output = queries * (keys + values).sum(1, keepdims=True)
    return jax.lax.optimization_barrier(output)


def _placeholder_forward(*arrays: Array) -> tuple[Queries, tuple[Array, ...]]:
    output = _placeholder(*arrays)
    return output, (*arrays, output)


def _placeholder_backward(saved: tuple[Array, ...], d_output: Queries) -> tuple[Array | None, ...]:
    queries, keys, values, bias, output, d_output = jax.lax.optimization_barrier((*saved, d_output))
    with jax.named_scope("attention_kernel"):
        d_bias = None if bias is None else bias * d_output[0, 0, 0, 0]
        d_queries = d_output * queries + output
        d_sum = d_output[:, :1]
        gradients = (d_queries, d_sum * values, d_sum * keys, d_bias)
    return jax.lax.optimization_barrier(gradients)


_placeholder.defvjp(_placeholder_forward, _placeholder_backward)
