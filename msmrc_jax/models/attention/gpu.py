"""An encoder's attention on an NVIDIA GPU, with cuDNN's flash attention.

cuDNN has no segment ids. It takes a mask only as a dense bias, whose gradient it then computes,
and which would expand T5's position bias to every row. So the mask travels in the queries and keys
instead: each gets a few more dimensions, whose dot product is exactly 0 within a sequence and
very negative between two. cuDNN then sees plain attention, with at most a [1, heads, q, k] bias.
"""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from msmrc_jax.models.attention.inputs import Bias, Keys, Queries, SelfMask

# cuDNN takes heads whose width is a multiple of this, and with a bias only rows of even length.
_WIDTH_MULTIPLE = 8
# Exact in bfloat16, far below any real logit, and small enough for float32 to subtract safely.
_OTHER_SEQUENCE = -(2.0**15)
# A packed row holds at most one sequence for this many tokens; see `dataset.packing`.
MIN_TOKENS_PER_SEQUENCE = 16

_Kernel = Callable[[Queries, Keys, Keys, Float[Array, "1 heads q k"] | None], Queries]


def attend(
    queries: Queries, keys: Keys, values: Keys, mask: SelfMask, bias: Bias | None = None
) -> Queries:
    return _attend_with(_cudnn, queries, keys, values, mask, bias)


def attend_without_kernel(
    queries: Queries, keys: Keys, values: Keys, mask: SelfMask, bias: Bias | None = None
) -> Queries:
    """Compiles where cuDNN can't, for lack of a driver. Only for planning: it is not attention."""
    return _attend_with(_placeholder, queries, keys, values, mask, bias)


def _attend_with(
    kernel: _Kernel,
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: SelfMask,
    bias: Bias | None,
) -> Queries:
    rows, length, heads, head_width = queries.shape
    segment_count = 1 + math.ceil(length / MIN_TOKENS_PER_SEQUENCE)
    table = jnp.asarray(segment_codes(segment_count, head_width), queries.dtype)
    codes = jnp.broadcast_to(table[mask.segments][:, :, None], (rows, length, heads, len(table.T)))
    queries = jnp.concatenate([queries, codes], axis=-1)
    keys = jnp.concatenate([keys, (1 - codes) * _OTHER_SEQUENCE], axis=-1)
    values = jnp.concatenate([values, jnp.zeros_like(codes)], axis=-1)
    if bias is None:
        return kernel(queries, keys, values, None)[..., :head_width]

    extra = length % 2
    token_padding = ((0, 0), (0, extra), (0, 0), (0, 0))
    queries, keys, values = (jnp.pad(array, token_padding) for array in (queries, keys, values))
    bias = jnp.pad(bias, ((0, 0), (0, extra), (0, extra)), constant_values=_OTHER_SEQUENCE)
    output = kernel(queries, keys, values, bias[None].astype(queries.dtype))
    return output[:, :length, :, :head_width]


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
        output = queries * keys + values
    return jax.lax.optimization_barrier(output)


def _placeholder_forward(*inputs: Array) -> tuple[Queries, tuple[Array, ...]]:
    output = _placeholder(*inputs)
    return output, (*inputs, output)


def _placeholder_backward(saved: tuple[Array, ...], d_output: Queries) -> tuple[Array | None, ...]:
    queries, keys, values, bias, output, d_output = jax.lax.optimization_barrier((*saved, d_output))
    with jax.named_scope("attention_kernel"):
        d_bias = None if bias is None else bias * d_output[0, 0, 0, 0]
        gradients = (d_output * keys, d_output * queries, d_output * values + output, d_bias)
    return jax.lax.optimization_barrier(gradients)


_placeholder.defvjp(_placeholder_forward, _placeholder_backward)
