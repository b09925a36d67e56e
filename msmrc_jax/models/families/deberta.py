"""DeBERTa-v3: BERT's layers, in which queries and keys also attend to their distance."""

from collections.abc import Iterator

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from msmrc_jax.errors import InputError
from msmrc_jax.models import layers
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.attention.inputs import SegmentMask
from msmrc_jax.models.families import bert
from msmrc_jax.models.families.family import ConfigKey, Family, Fields, HubConfig, require_options
from msmrc_jax.models.families.weights import AttentionNames, Weight, WeightLister
from msmrc_jax.models.layers import BaseLayer, Block, Hidden, Ids, MultiHeadAttention
from msmrc_jax.models.products import float32_einsum

Distances = Float[Array, "2*buckets width"]

_CONFIG_KEYS = {field: key for field, key in bert.CONFIG_KEYS.items() if field != "type_count"} | {
    "vocab_size": ConfigKey("vocab_size", 128100),
    "width": ConfigKey("hidden_size", 1536),
    "layers": ConfigKey("num_hidden_layers", 24),
    "heads": ConfigKey("num_attention_heads", 24),
    "mlp_width": ConfigKey("intermediate_size", 6144),
    "norm_epsilon": ConfigKey("layer_norm_eps", 1e-7),
    "position_buckets": ConfigKey("position_buckets", -1),
}
# What makes a `deberta-v2` checkpoint version 3. None of these is transformers' default.
_VERSION_3 = {
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["c2p", "p2c"],
}
_ATTENTION = AttentionNames(
    query="attention.self.query_proj",
    key="attention.self.key_proj",
    value="attention.self.value_proj",
    out="attention.output.dense",
    norm="attention.output.LayerNorm",
)


class DisentangledAttention(MultiHeadAttention):
    def self_attend(self, x: Hidden, distances: Distances, segments: Ids, train: bool) -> Hidden:
        """A logit is query · key + query · distance + distance · key."""
        rows, length = segments.shape
        queries, keys, values = self._project(x, [self.query, self.key, self.value], rows)
        distance_queries, distance_keys = self._project(distances, [self.query, self.key], 1)
        by_query = float32_einsum("rqhd,bhd->rhqb", queries, distance_keys[0])
        by_key = float32_einsum("rkhd,bhd->rhbk", keys, distance_queries[0])
        # A sequence is contiguous in its row, so all rows have the same distances.
        buckets = distance_buckets(length, self.architecture)[None, None]
        bias = jnp.take_along_axis(by_query, buckets, axis=3)
        bias += jnp.take_along_axis(by_key, buckets, axis=2)
        # The scale is that of three products.
        bias *= (3 * self.architecture.head_width) ** -0.5
        mask = SegmentMask(segments, segments)
        return self._attend(queries * 3**-0.5, keys, values, mask, bias, train)


class Layer(BaseLayer):
    attention_class = DisentangledAttention

    def __call__(self, x: Hidden, distances: Distances, segments: Ids, train: bool) -> Hidden:
        x = nn.with_logical_constraint(x, ("batch", None))
        distances = self.dropout(distances, train)
        branch = self.attention.self_attend(x, distances, segments, train)
        x = self._add_branch(x, branch, self.attention_norm, train)
        return self._feed_forward(x, train)


class Encoder(Block):
    """Encodes packed rows, as BERT's encoder does. Its `positions` are relative ones."""

    def setup(self) -> None:
        sizes = self.architecture
        self.tokens = layers.make_embedding(sizes.padded_vocab_size, sizes.width)
        self.norm = layers.make_norm(sizes, self.numerics, bert.STYLE)
        self.positions = layers.make_embedding(2 * sizes.position_buckets, sizes.width)
        self.position_embedding_norm = layers.make_norm(sizes, self.numerics, bert.STYLE)
        # Counting `self`, argument 4 is `train`.
        layer = nn.remat(Layer, static_argnums=(4,)) if self.numerics.remat else Layer
        self.layer = [layer(sizes, self.numerics, bert.STYLE) for _ in range(sizes.layers)]

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids, train: bool = False
    ) -> Float[Array, "rows length width"]:
        x = self.dropout(self.norm(self.tokens(tokens.ravel())), train)
        distances = self.position_embedding_norm(self.positions.embedding)
        for layer in self.layer:
            x = layer(x, distances, segments, train)
        return x.reshape(*tokens.shape, -1)


def distance_buckets(length: int, sizes: Architecture) -> Int[np.ndarray, "q k"]:
    """The embedding's row for each pair of tokens. Far distances share rows, on a log scale."""
    distances = np.arange(length)[:, None] - np.arange(length)
    exact = sizes.position_buckets // 2
    # float32, since the models were trained with its rounding.
    ratios = np.maximum(np.abs(distances), exact).astype(np.float32) / exact
    scaled = np.log(ratios) / np.log(np.float32((sizes.max_distance - 1) / exact)) * (exact - 1)
    far = np.sign(distances) * (np.ceil(scaled).astype(int) + exact)
    buckets = np.where(np.abs(distances) <= exact, distances, far) + sizes.position_buckets
    return np.clip(buckets, 0, 2 * sizes.position_buckets - 1).astype(np.int32)


def _derive_fields(config: HubConfig, fields: Fields) -> Fields:
    kinds = config.get("pos_att_type") or []
    kinds = kinds.split("|") if isinstance(kinds, str) else kinds
    given = {**config, "pos_att_type": sorted(kinds)}
    is_version_3 = all(given.get(name) == value for name, value in _VERSION_3.items())
    if not is_version_3 or fields["position_buckets"] < 2 or config.get("conv_kernel_size"):
        raise InputError("config.json is that of an earlier DeBERTa. Use a DeBERTa-v3 checkpoint.")
    supported = {"type_vocab_size": 0, "pooler_hidden_act": "gelu"}
    require_options(config, supported | {"embedding_size": fields["width"]})
    max_distance = ConfigKey("max_relative_positions", -1).read(config)
    return {"max_distance": max_distance if max_distance > 0 else fields["max_length"]}


def _derive_keys(sizes: Architecture) -> HubConfig:
    return _VERSION_3 | {"max_relative_positions": sizes.max_distance}


def _backbone_weights(sizes: Architecture) -> Iterator[Weight]:
    weights = WeightLister(sizes)
    yield weights.vocabulary("tokens/embedding", "embeddings.word_embeddings.weight")
    yield from weights.norm("norm", "embeddings.LayerNorm")
    shape = (2 * sizes.position_buckets, sizes.width)
    yield Weight("positions/embedding", "encoder.rel_embeddings.weight", shape)
    yield from weights.norm("position_embedding_norm", "encoder.LayerNorm")
    yield from bert.layer_weights(sizes, attention=_ATTENTION)


FAMILY = Family(
    name="deberta",
    model_types=("deberta-v2",),
    transformers_class="DebertaV2Model",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    module=Encoder,
    style=bert.STYLE,
    backbone_weights=_backbone_weights,
    head_weights=bert.FAMILY.head_weights,
    base_prefix="deberta.",
    pooler_activation="gelu",
    has_bias_for_each_row=True,
)
