"""Multi-head attention over packed rows, and over a cache for decoding."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.dropout import keep_mask
from msmrc_jax.models.fused_attention import Segments, attend_fused

# Finite, so that a row with nothing to attend to gives an average and not NaN.
MASKED = -1e9

Queries = Float[Array, "rows heads q d"]
Keys = Float[Array, "rows heads k d"]
Bias = Float[Array, "#rows #heads #q k"]
Keep = Bool[Array, "rows heads q k"] | None


class KeysValues(NamedTuple):
    keys: Keys
    values: Keys


def mask_bias(allowed: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(allowed, jnp.float32(0), jnp.float32(MASKED))


def segment_bias(
    queries: Int[Array, "rows q"], keys: Int[Array, "rows k"], causal: bool = False
) -> Float[Array, "rows 1 q k"]:
    """Lets each token attend to the tokens that have its own id."""
    allowed = queries[:, None, :, None] == keys[:, None, None, :]
    return mask_bias(jnp.tril(allowed) if causal else allowed)


def encoder_mask(segments: Segments, numerics: Numerics, train: bool) -> Bias | Segments:
    """A fused kernel takes the segment ids themselves."""
    return segments if train and numerics.fused_attention else segment_bias(segments, segments)


@jax.custom_vjp
def attend(queries: Queries, keys: Keys, values: Keys, bias: Bias, keep: Keep) -> Queries:
    """softmax(queries keys' + bias) values, less the weights that `keep` drops.

    The gradient is written out, since it then takes one pass over the [q, k] arrays and never
    transposes one. That makes attention a quarter faster to train on a CPU.
    """
    return _forward(queries, keys, values, bias, keep)[0]


def _forward(
    queries: Queries, keys: Keys, values: Keys, bias: Bias, keep: Keep
) -> tuple[Queries, tuple[Any, ...]]:
    scores = _similarities(queries, keys) + bias
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    # Normalising the output costs d divisions for each query, and the weights k.
    scale = 1 / weights.sum(-1, keepdims=True)
    kept = (weights if keep is None else jnp.where(keep, weights, 0)).astype(values.dtype)
    out = jnp.matmul(kept, values, preferred_element_type=jnp.float32) * scale
    return out.astype(values.dtype), (queries, keys, values, bias, weights, kept, scale, out)


def _backward(saved: tuple[Any, ...], d_out: Queries) -> tuple[Queries, Keys, Keys, Bias, None]:
    queries, keys, values, bias, weights, kept, scale, out = saved
    dtype = values.dtype
    d_out = (d_out * scale).astype(dtype)
    d_scores = kept * _similarities(d_out, values) - weights * (d_out * out).sum(-1, keepdims=True)
    d_bias = d_scores.sum([axis for axis in range(4) if bias.shape[axis] == 1], keepdims=True)
    d_scores = d_scores.astype(dtype)
    d_keys, d_values = _transposed_product(d_scores, queries), _transposed_product(kept, d_out)
    return d_scores @ keys, d_keys, d_values, d_bias, None


attend.defvjp(_forward, _backward)


def _similarities(queries: Queries, keys: Keys) -> Float[Array, "rows heads q k"]:
    return jnp.einsum("rhqd,rhkd->rhqk", queries, keys, preferred_element_type=jnp.float32)


def _transposed_product(weights: Float[Array, "rows heads q k"], x: Queries) -> Keys:
    # Without the barriers XLA folds the transposes into the product, and its CPU kernel for that
    # is half as fast.
    barrier = jax.lax.optimization_barrier
    return barrier(barrier(x.mT) @ weights).mT


class Attention(nn.Module):
    architecture: Architecture
    numerics: Numerics

    def setup(self) -> None:
        a = self.architecture
        self.query, self.key, self.value, self.out = (
            nn.Dense(width, use_bias=a.family != "t5", dtype=self.numerics.dtype)
            for width in [a.heads * a.head_width] * 3 + [a.width]
        )

    def project(self, source: Float[Array, "rows*k width"], rows: int) -> KeysValues:
        return KeysValues(
            self._split(self.key(source), rows), self._split(self.value(source), rows)
        )

    def __call__(
        self,
        x: Float[Array, "rows*q width"],
        source: KeysValues,
        bias: Bias | Segments,
        train: bool,
    ) -> Float[Array, "rows*q width"]:
        a = self.architecture
        rows, _, length, _ = source.keys.shape
        # T5 folds the scale into its initial weights.
        queries = self._split(self.query(x) * (1 if a.family == "t5" else a.head_width**-0.5), rows)
        rate = self.numerics.attention_dropout if train else 0
        shape = (*queries.shape[:3], length)
        keep = keep_mask(self.make_rng("dropout"), shape, rate) if rate else None
        if jnp.issubdtype(bias.dtype, jnp.integer):
            mixed = attend_fused(queries, *source, bias)
        else:
            mixed = attend(queries, *source, bias, keep) * (1 / (1 - rate))
        return self.out(mixed.swapaxes(1, 2).reshape(len(x), -1))

    def _split(
        self, x: Float[Array, "rows*n heads*d"], rows: int
    ) -> Float[Array, "rows heads n d"]:
        a = self.architecture
        return x.reshape(rows, -1, a.heads, a.head_width).swapaxes(1, 2)
