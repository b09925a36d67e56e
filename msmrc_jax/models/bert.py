"""BERT, DistilBERT and RoBERTa, which differ only in their embeddings."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.attention import encoder_mask
from msmrc_jax.models.dropout import dropout
from msmrc_jax.models.layers import Ids, layers, norm, table


class Encoder(nn.Module):
    """Encodes packed rows: `segments` tells their sequences apart, with 0 for padding."""

    architecture: Architecture
    numerics: Numerics

    def setup(self) -> None:
        a = self.architecture
        self.tokens = table(a.padded_vocab_size, a.width)
        self.positions = table(a.max_length + a.position_offset, a.width)
        if a.type_count:
            self.types = table(a.type_count, a.width)
        self.norm = norm(a, self.numerics)
        self.layer = layers(a, self.numerics, a.layers)

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids, train: bool = False
    ) -> Float[Array, "rows length width"]:
        a = self.architecture
        x = self.tokens(tokens.ravel()) + self.positions(positions.ravel() + a.position_offset)
        if a.type_count:
            # RoBERTa has a single type.
            x += self.types(jnp.minimum(types.ravel(), a.type_count - 1))
        x = dropout(self, self.norm(x), self.numerics.dropout, train)
        bias = encoder_mask(segments, self.numerics, train)
        for layer in self.layer:
            x = layer(x, bias, None, None, train)
        return x.reshape(*tokens.shape, a.width)
