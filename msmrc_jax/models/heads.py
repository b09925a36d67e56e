"""Output layers."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models.layers import ACTIVATIONS


class TokenHead(nn.Module):
    """Logits for each vector: one dense layer, or two when `hidden` is above 0."""

    outputs: int
    hidden: int = 0
    activation: str = "relu"

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch outputs"]:
        dense = functools.partial(nn.Dense, kernel_init=nn.initializers.normal(0.02))
        flat = x.reshape(-1, x.shape[-1])
        if self.hidden:
            flat = dense(self.hidden, dtype=x.dtype, name="hidden")(flat)
            flat = ACTIVATIONS[self.activation](flat)
        logits = dense(self.outputs, dtype=jnp.float32, name="out")(flat)
        return logits.reshape(*x.shape[:-1], self.outputs)
