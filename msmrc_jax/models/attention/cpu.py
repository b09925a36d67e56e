"""Attention for XLA's CPU kernels.

The gradient is written out, so that it takes one pass over the [q, k] arrays and never transposes
one. The forward pass saves its weights in float32, since a CPU has memory to spare and no
arithmetic. Together these make attention a quarter faster to train.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.attention.inputs import Bias, Dropout, Keys, Mask, Queries, mask_bias

# Inside this file the heads come before the tokens, so that every product is a batched matmul.
_Queries = Float[Array, "rows heads q d"]
_Keys = Float[Array, "rows heads k d"]
_Weights = Float[Array, "rows heads q k"]
_Bias = Float[Array, "rows #heads #q k"]
_Keep = Bool[Array, "rows heads q k"] | None

# Past this many weights for each head, the heads take turns. At 8,192 tokens, one array of twelve
# heads' weights is 3.2 GB.
MAX_WEIGHTS_AT_ONCE = 2048 * 2048


class _Residuals(NamedTuple):
    """What the backward pass needs. The weights are not normalised."""

    queries: _Queries
    keys: _Keys
    values: _Keys
    bias: _Bias
    weights: _Weights
    kept_weights: _Weights
    normaliser: Float[Array, "rows heads q 1"]
    output: _Queries


def attend(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask,
    bias: Bias | None = None,
    dropout: Dropout | None = None,
) -> Queries:
    rows, query_count, heads, _ = queries.shape
    full_bias = mask_bias(mask.allowed()[:, None])
    if bias is not None:
        full_bias += bias
    keep = None if dropout is None else dropout.keep((rows, heads, query_count, keys.shape[1]))
    is_long = query_count * keys.shape[1] > MAX_WEIGHTS_AT_ONCE
    attend_heads = _attend_head_by_head if is_long else _attend
    output = attend_heads(
        queries.swapaxes(1, 2), keys.swapaxes(1, 2), values.swapaxes(1, 2), full_bias, keep
    )
    if dropout is not None:
        output *= 1 / (1 - dropout.rate)
    return output.swapaxes(1, 2)


def _attend_head_by_head(
    queries: _Queries, keys: _Keys, values: _Keys, bias: _Bias, keep: _Keep
) -> _Queries:
    def attend_one(head: Int[Array, ""]) -> Float[Array, "rows q d"]:
        def of_head(array: Array) -> Array:
            is_shared = array.shape[1] == 1
            return array if is_shared else jax.lax.dynamic_index_in_dim(array, head, axis=1)

        return _attend(*jax.tree.map(of_head, (queries, keys, values, bias, keep)))[:, 0]

    return jax.lax.map(attend_one, jnp.arange(queries.shape[1])).swapaxes(0, 1)


@jax.custom_vjp
def _attend(queries: _Queries, keys: _Keys, values: _Keys, bias: _Bias, keep: _Keep) -> _Queries:
    output, _ = _forward(queries, keys, values, bias, keep)
    return output


def _forward(
    queries: _Queries, keys: _Keys, values: _Keys, bias: _Bias, keep: _Keep
) -> tuple[_Queries, _Residuals]:
    logits = _dot_products(queries, keys) + bias
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    # Normalising the output costs d divisions for each query; normalising the weights costs k.
    normaliser = 1 / weights.sum(-1, keepdims=True)
    kept_weights = weights if keep is None else jnp.where(keep, weights, 0)
    kept_weights = kept_weights.astype(values.dtype)
    output = jnp.matmul(kept_weights, values, preferred_element_type=jnp.float32) * normaliser
    residuals = _Residuals(queries, keys, values, bias, weights, kept_weights, normaliser, output)
    return output.astype(values.dtype), residuals


def _backward(saved: _Residuals, d_output: _Queries) -> tuple[_Queries, _Keys, _Keys, _Bias, None]:
    dtype = saved.values.dtype
    d_output = (d_output * saved.normaliser).astype(dtype)
    # Softmax's gradient: each weight's own effect, less its effect through the normaliser.
    direct = saved.kept_weights * _dot_products(d_output, saved.values)
    through_normaliser = saved.weights * (d_output * saved.output).sum(-1, keepdims=True)
    d_logits = direct - through_normaliser

    broadcast_axes = [axis for axis, size in enumerate(saved.bias.shape) if size == 1]
    d_bias = d_logits.sum(broadcast_axes, keepdims=True)
    d_logits = d_logits.astype(dtype)
    d_queries = d_logits @ saved.keys
    d_keys = _transposed_product(d_logits, saved.queries)
    d_values = _transposed_product(saved.kept_weights, d_output)
    return d_queries, d_keys, d_values, d_bias, None


_attend.defvjp(_forward, _backward)


def _dot_products(queries: _Queries, keys: _Keys) -> _Weights:
    return jnp.einsum("rhqd,rhkd->rhqk", queries, keys, preferred_element_type=jnp.float32)


def _transposed_product(weights: _Weights, vectors: _Queries) -> _Keys:
    """Returns weightsᵀ · vectors, transposing only the small arrays."""
    # Without the barriers XLA folds the transposes into the product, and its CPU kernel for that
    # is half as fast.
    barrier = jax.lax.optimization_barrier
    return barrier(barrier(vectors.mT) @ weights).mT
