"""Multi-head attention over packed rows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.dropout import dropout

# Finite, so that a row with nothing to attend to gives an average and not NaN.
MASKED = -1e9


def mask_bias(allowed: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(allowed, jnp.float32(0), jnp.float32(MASKED))


def segment_bias(
    queries: Int[Array, "rows q"], keys: Int[Array, "rows k"], causal: bool = False
) -> Float[Array, "rows 1 q k"]:
    """Lets each token attend to the tokens that have its own id."""
    allowed = queries[:, None, :, None] == keys[:, None, None, :]
    return mask_bias(jnp.tril(allowed) if causal else allowed)


class Attention(nn.Module):
    architecture: Architecture
    numerics: Numerics

    def setup(self) -> None:
        a = self.architecture
        self.query, self.key, self.value, self.out = (
            nn.Dense(width, use_bias=a.family != "t5", dtype=self.numerics.dtype)
            for width in [a.heads * a.head_width] * 3 + [a.width]
        )

    def __call__(
        self,
        x: Float[Array, "rows*q width"],
        source: Float[Array, "rows*k width"],
        bias: Float[Array, "rows #heads q k"],
        train: bool,
    ) -> Float[Array, "rows*q width"]:
        rows = bias.shape[0]
        keys, values = self._split(self.key(source), rows), self._split(self.value(source), rows)
        scores = jnp.einsum(
            "rhqd,rhkd->rhqk", self._queries(x, rows), keys, preferred_element_type=jnp.float32
        )
        weights = dropout(
            self, jax.nn.softmax(scores + bias), self.numerics.attention_dropout, train
        )
        return self._merge(jnp.einsum("rhqk,rhkd->rhqd", weights.astype(values.dtype), values))

    def _queries(self, x: Float[Array, "rows*q width"], rows: int) -> Float[Array, "rows h q d"]:
        a = self.architecture
        # T5 folds the scale into its initial weights.
        return self._split(self.query(x) * (1 if a.family == "t5" else a.head_width**-0.5), rows)

    def _split(self, x: Float[Array, "rows*n h*d"], rows: int) -> Float[Array, "rows h n d"]:
        a = self.architecture
        return x.reshape(rows, -1, a.heads, a.head_width).swapaxes(1, 2)

    def _merge(self, x: Float[Array, "rows h q d"]) -> Float[Array, "rows*q width"]:
        return self.out(x.swapaxes(1, 2).reshape(-1, x.shape[1] * x.shape[3]))
