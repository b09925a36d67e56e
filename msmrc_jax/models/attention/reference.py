"""Attention in plain JAX: the definition, and what an accelerator runs where no kernel applies."""

import jax
import jax.numpy as jnp

from msmrc_jax.models.attention.inputs import MASKED, Bias, Dropout, Keys, Mask, Queries
from msmrc_jax.models.products import float32_einsum


def attend(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask,
    bias: Bias | None = None,
    dropout: Dropout | None = None,
) -> Queries:
    # The backward pass recomputes the [q, k] weights, which outweigh all else that a layer saves.
    @jax.checkpoint
    def attention(queries: Queries, keys: Keys, values: Keys, bias: Bias | None) -> Queries:
        logits = float32_einsum("rqhd,rkhd->rhqk", queries, keys)
        if bias is not None:
            logits += bias
        logits = jnp.where(mask.allowed()[:, None], logits, MASKED)
        weights = jax.nn.softmax(logits)
        if dropout is not None:
            weights = jnp.where(dropout.keep(weights.shape), weights / (1 - dropout.rate), 0)
        return jnp.einsum("rhqk,rkhd->rqhd", weights.astype(values.dtype), values)

    return attention(queries, keys, values, bias)
