"""Cross-entropies. Not optax's, since answering imports the tasks and should not load optax."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real


def binary_cross_entropy(
    logits: Float[Array, "*shape"], labels: Real[Array, "*shape"]
) -> Float[Array, "*shape"]:
    return jax.nn.softplus(logits) - labels * logits


def cross_entropy(
    logits: Float[Array, "*batch classes"], labels: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    # A select fuses with its neighbours; a gather's gradient would be a scatter into zeros.
    is_label = jnp.arange(logits.shape[-1]) == labels[..., None]
    return jax.nn.logsumexp(logits, axis=-1) - jnp.where(is_label, logits, 0).sum(-1)
