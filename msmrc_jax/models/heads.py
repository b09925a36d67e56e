"""Output layers, and their cross-entropies. Not optax's, which answering should not load."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from msmrc_jax.models.activations import ACTIVATIONS
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.attention.inputs import mask_bias
from msmrc_jax.models.products import few_rows_matmul, float32_einsum


class TokenHead(nn.Module):
    """Logits for each vector: one dense layer, or two when `hidden` is above 0."""

    outputs: int
    hidden: int = 0
    activation: str = "relu"
    normalize: bool = False  # A norm follows the activation, as in ModernBERT's heads.

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch outputs"]:
        dense = functools.partial(nn.Dense, kernel_init=nn.initializers.normal(0.02))
        flat = x.reshape(-1, x.shape[-1])
        if self.hidden:
            flat = dense(self.hidden, dtype=x.dtype, name="hidden")(flat)
            flat = ACTIVATIONS[self.activation](flat)
        if self.normalize:
            flat = nn.LayerNorm(1e-5, use_bias=False, name="norm")(flat)
        logits = dense(self.outputs, dtype=jnp.float32, name="out")(flat)
        return logits.reshape(*x.shape[:-1], self.outputs)


class VocabularyHead(nn.Module):
    """Logits over the padded vocabulary. Ids from `valid_ids` up, or the padding, are masked."""

    architecture: Architecture
    use_bias: bool = True
    few_rows: bool = False  # As in `Numerics`.

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "tokens width"],
        embedding: Float[Array, "vocab width"],
        valid_ids: int | None = None,
    ) -> Float[Array, "tokens vocab"]:
        sizes = self.architecture
        size = sizes.padded_vocab_size
        if sizes.tied:
            kernel = embedding.T
        else:
            kernel = self.param("kernel", nn.initializers.normal(0.02), (sizes.width, size))
        if sizes.scale_output:
            x *= sizes.width**-0.5
        bias = mask_bias(jnp.arange(size) < (valid_ids or sizes.vocab_size))
        if self.use_bias:
            bias += self.param("bias", nn.initializers.zeros, (size,))
        if self.few_rows:
            return few_rows_matmul(x, kernel) + bias
        return float32_einsum("tw,wv->tv", x, kernel.astype(x.dtype)) + bias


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
