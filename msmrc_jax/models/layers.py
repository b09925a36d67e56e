"""The transformer layer and embeddings that every family shares.

Activations are flat, [rows * length, width]: XLA's CPU backend is much faster on plain matrices.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.attention import Attention, Bias, KeysValues
from msmrc_jax.models.dropout import dropout

Hidden = Float[Array, "tokens width"]
Ids = Int[Array, "rows length"]


def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def norm(architecture: Architecture, numerics: Numerics) -> nn.Module:
    if architecture.family == "t5":
        return nn.RMSNorm(architecture.norm_epsilon, dtype=numerics.dtype)
    return nn.LayerNorm(architecture.norm_epsilon, dtype=numerics.dtype)


def table(rows: int, width: int) -> nn.Embed:
    return nn.Embed(rows, width, embedding_init=nn.initializers.normal(0.02))


class Mlp(nn.Module):
    architecture: Architecture
    numerics: Numerics

    @nn.compact
    def __call__(self, x: Hidden, train: bool) -> Hidden:
        a = self.architecture
        dense = functools.partial(nn.Dense, use_bias=a.family != "t5", dtype=self.numerics.dtype)
        activation = ACTIVATIONS[a.activation]
        hidden = dense(a.mlp_width, name="up")(x)
        if a.gated:
            hidden *= activation(dense(a.mlp_width, name="gate")(x))
        else:
            hidden = activation(hidden)
        # BERT and its descendants have no dropout here.
        hidden = dropout(self, hidden, self.numerics.dropout, train and a.generative)
        return dense(a.width, name="down")(hidden)


class Layer(nn.Module):
    """Self-attention, attention to a memory if there is one, and an MLP."""

    architecture: Architecture
    numerics: Numerics

    def setup(self) -> None:
        settings = self.architecture, self.numerics
        self.attention, self.attention_norm = Attention(*settings), norm(*settings)
        self.cross_attention, self.cross_attention_norm = Attention(*settings), norm(*settings)
        self.mlp, self.mlp_norm = Mlp(*settings), norm(*settings)

    def __call__(
        self, x: Hidden, bias: Bias, memory: Hidden | None, memory_bias: Bias | None, train: bool
    ) -> Hidden:
        rows = len(bias)
        # Or the compiler may keep sharded weights still, and move the far larger activations.
        x = nn.with_logical_constraint(x, ("batch", None))
        h = self._enter(x, self.attention_norm)
        h = self.attention(h, self.attention.project(h, rows), bias, train)
        x = self._leave(x, h, self.attention_norm, train)
        source = None if memory is None else self.cross_attention.project(memory, rows)
        return self._finish(x, source, memory_bias, train)

    def step(
        self,
        x: Float[Array, "groups*beams width"],
        past: KeysValues,
        slot: Int[Array, ""],
        bias: Bias,
        memory: KeysValues,
        memory_bias: Bias,
    ) -> tuple[Float[Array, "groups*beams width"], KeysValues]:
        """Decodes one token for each beam, and writes its key and value into `past` at `slot`."""
        h = self._enter(x, self.attention_norm)
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=slot, axis=2)
        past = jax.tree.map(write, past, self.attention.project(h, len(bias)))
        x = self._leave(x, self.attention(h, past, bias, False), self.attention_norm, False)
        return self._finish(x, memory, memory_bias, False), past

    def _finish(
        self, x: Hidden, memory: KeysValues | None, memory_bias: Bias | None, train: bool
    ) -> Hidden:
        if memory is not None and memory_bias is not None:
            h = self._enter(x, self.cross_attention_norm)
            h = self.cross_attention(h, memory, memory_bias, train)
            x = self._leave(x, h, self.cross_attention_norm, train)
        return self._leave(x, self.mlp(self._enter(x, self.mlp_norm), train), self.mlp_norm, train)

    # T5 normalises a branch's input; the others normalise the sum after it.
    def _enter(self, x: Hidden, normalise: nn.Module) -> Hidden:
        return normalise(x) if self.architecture.family == "t5" else x

    def _leave(self, x: Hidden, branch: Hidden, normalise: nn.Module, train: bool) -> Hidden:
        x += dropout(self, branch, self.numerics.dropout, train)
        return x if self.architecture.family == "t5" else normalise(x)


def layers(architecture: Architecture, numerics: Numerics, count: int) -> list[Layer]:
    layer = nn.remat(Layer, static_argnums=(5,)) if numerics.remat else Layer
    return [layer(architecture, numerics) for _ in range(count)]
