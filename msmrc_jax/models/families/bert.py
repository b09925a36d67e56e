"""BERT, and the encoder that RoBERTa, DistilBERT and ELECTRA share with it."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models import layers
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.attention.inputs import SegmentMask
from msmrc_jax.models.families.family import ConfigKey, Family
from msmrc_jax.models.families.weights import AttentionNames, MlpNames, Weight, WeightLister
from msmrc_jax.models.layers import Block, Ids, LayerStyle

STYLE = LayerStyle()
CONFIG_KEYS = {
    "vocab_size": ConfigKey("vocab_size", 30522),
    "width": ConfigKey("hidden_size", 768),
    "layers": ConfigKey("num_hidden_layers", 12),
    "heads": ConfigKey("num_attention_heads", 12),
    "mlp_width": ConfigKey("intermediate_size", 3072),
    "activation": ConfigKey("hidden_act", "gelu"),
    "max_length": ConfigKey("max_position_embeddings", 512),
    "type_count": ConfigKey("type_vocab_size", 2),
    "norm_epsilon": ConfigKey("layer_norm_eps", 1e-12),
    "pad_id": ConfigKey("pad_token_id", 0),
}
_ATTENTION = AttentionNames(
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    out="attention.output.dense",
    norm="attention.output.LayerNorm",
)
_MLP = MlpNames(up="intermediate.dense", down="output.dense", norm="output.LayerNorm")


class Encoder(Block):
    """Encodes packed rows. `segments` tells a row's sequences apart, and is 0 for padding."""

    def setup(self) -> None:
        sizes = self.architecture
        width = sizes.embedding_width or sizes.width
        self.tokens = layers.make_embedding(sizes.padded_vocab_size, width)
        self.positions = layers.make_embedding(sizes.max_length + sizes.position_offset, width)
        if sizes.type_count:
            self.types = layers.make_embedding(sizes.type_count, width)
        if sizes.embedding_width:
            self.embedding_projection = nn.Dense(sizes.width, dtype=self.numerics.dtype)
        self.norm = layers.make_norm(sizes, self.numerics, STYLE)
        self.layer = layers.make_layers(sizes, self.numerics, STYLE, sizes.layers)

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids, train: bool = False
    ) -> Float[Array, "rows length width"]:
        sizes = self.architecture
        x = self.tokens(tokens.ravel()) + self.positions(positions.ravel() + sizes.position_offset)
        if sizes.type_count:
            # RoBERTa has a single type.
            x += self.types(jnp.minimum(types.ravel(), sizes.type_count - 1))
        x = self.dropout(self.norm(x.astype(self.numerics.dtype)), train)
        if sizes.embedding_width:
            x = self.embedding_projection(x)
        x = layers.run_layers(self.layer, x, SegmentMask(segments, segments), train=train)
        return x.reshape(*tokens.shape, sizes.width)


def encoder_weights(sizes: Architecture, **layer_names: Any) -> Iterator[Weight]:
    width = sizes.embedding_width or sizes.width
    weights = WeightLister(dataclasses.replace(sizes, width=width))
    yield weights.vocabulary("tokens/embedding", "embeddings.word_embeddings.weight")
    yield weights.positions("positions", "embeddings.position_embeddings.weight")
    if sizes.type_count:
        shape = (sizes.type_count, width)
        yield Weight("types/embedding", "embeddings.token_type_embeddings.weight", shape)
    yield from weights.norm("norm", "embeddings.LayerNorm")
    if sizes.embedding_width:
        yield from weights.dense("embedding_projection", "embeddings_project", width, sizes.width)
    yield from layer_weights(sizes, **layer_names)


def layer_weights(
    sizes: Architecture,
    layer_stem: str = "encoder.layer",
    attention: AttentionNames = _ATTENTION,
    mlp: MlpNames = _MLP,
) -> Iterator[Weight]:
    weights = WeightLister(sizes)
    for index in range(sizes.layers):
        stem = f"{layer_stem}.{index}."
        yield from weights.attention(f"layer_{index}/attention", stem, attention)
        yield from weights.mlp(f"layer_{index}/mlp", stem, mlp)


def head_weights(sizes: Architecture, pooler: str, classifier: str) -> dict[str, list[Weight]]:
    """A question-answering checkpoint's pointer, and a cross-encoder's two relevance layers."""
    weights = WeightLister(sizes)
    return {
        "pointer": [*weights.dense("out", "qa_outputs", sizes.width, 2)],
        "relevance": [
            *weights.dense("hidden", pooler, sizes.width, sizes.width),
            *weights.dense("out", classifier, sizes.width, 1),
        ],
    }


FAMILY = Family(
    name="bert",
    model_types=("bert",),
    transformers_class="BertModel",
    config_keys=CONFIG_KEYS,
    module=Encoder,
    style=STYLE,
    backbone_weights=encoder_weights,
    head_weights=functools.partial(head_weights, pooler="pooler.dense", classifier="classifier"),
    base_prefix="bert.",
)
