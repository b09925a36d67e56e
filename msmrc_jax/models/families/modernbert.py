"""ModernBERT, and so mmBERT and Ettin: rotary positions, and local attention in most layers."""

from collections.abc import Iterator

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from msmrc_jax.errors import InputError
from msmrc_jax.models import layers
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.attention.inputs import Keys, LocalMask, SegmentMask
from msmrc_jax.models.families.family import ConfigKey, Family, Fields, HubConfig, require_options
from msmrc_jax.models.families.weights import Weight, WeightLister
from msmrc_jax.models.layers import BaseLayer, Block, Hidden, Ids, MultiHeadAttention

_STYLE = layers.LayerStyle(pre_norm=True, use_bias=False)
_CONFIG_KEYS = {
    "vocab_size": ConfigKey("vocab_size", 50368),
    "width": ConfigKey("hidden_size", 768),
    "layers": ConfigKey("num_hidden_layers", 22),
    "heads": ConfigKey("num_attention_heads", 12),
    "mlp_width": ConfigKey("intermediate_size", 1152),
    "activation": ConfigKey("hidden_activation", "gelu"),
    "max_length": ConfigKey("max_position_embeddings", 8192),
    "norm_epsilon": ConfigKey("norm_eps", 1e-5),
    "pad_id": ConfigKey("pad_token_id", 50283),
    "global_every": ConfigKey("global_attn_every_n_layers", 3),
    "pooling": ConfigKey("classifier_pooling", "cls"),
}
# transformers ignores `position_embedding_type` here. mmBERT and Ettin set it to "sans_pos".
_FIXED_OPTIONS = {
    "norm_bias": False,
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "is_causal": False,
    "classifier_activation": "gelu",
}
_GLOBAL = "full_attention"
_LOCAL = "sliding_attention"


class RotaryAttention(MultiHeadAttention):
    def self_attend(
        self, x: Hidden, positions: Ids, segments: Ids, is_global: bool, train: bool
    ) -> Hidden:
        sizes = self.architecture
        queries, keys, values = self._project(x, [self.query, self.key, self.value], len(segments))
        base = sizes.rotary_base if is_global else sizes.local_rotary_base
        queries = _rotated(queries, positions, base)
        keys = _rotated(keys, positions, base)
        mask: SegmentMask | LocalMask = SegmentMask(segments, segments)
        if not is_global:
            mask = LocalMask(segments, sizes.local_reach)
        return self._attend(queries, keys, values, mask, None, train)


class Layer(BaseLayer):
    index: int
    attention_class = RotaryAttention

    def __call__(self, x: Hidden, positions: Ids, segments: Ids, train: bool) -> Hidden:
        x = nn.with_logical_constraint(x, ("batch", None))
        # The embeddings have just been normalised.
        branch = self.attention_norm(x) if self.index else x
        is_global = self.index % self.architecture.global_every == 0
        branch = self.attention.self_attend(branch, positions, segments, is_global, train)
        x = self._add_branch(x, branch, self.attention_norm, train)
        return self._feed_forward(x, train)


class Encoder(Block):
    """Encodes packed rows, as BERT's encoder does. It has no token types."""

    def setup(self) -> None:
        sizes = self.architecture
        self.tokens = layers.make_embedding(sizes.padded_vocab_size, sizes.width)
        self.embedding_norm = layers.make_norm(sizes, self.numerics, _STYLE)
        # Counting `self`, argument 4 is `train`.
        layer = nn.remat(Layer, static_argnums=(4,)) if self.numerics.remat else Layer
        self.layer = [layer(sizes, self.numerics, _STYLE, index) for index in range(sizes.layers)]
        self.norm = layers.make_norm(sizes, self.numerics, _STYLE)

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids, train: bool = False
    ) -> Float[Array, "rows length width"]:
        x = self.embedding_norm(self.tokens(tokens.ravel()))
        # The sum of the branches grows to tens of thousands, so it stays in float32.
        x = self.dropout(x, train).astype(jnp.float32)
        for layer in self.layer:
            x = layer(x, positions, segments, train)
        return self.norm(x).reshape(*tokens.shape, -1)


def _rotated(vectors: Keys, positions: Ids, base: float) -> Keys:
    """Turns each pair of dimensions, one from each half of a head, by an angle of its own."""
    head_width = vectors.shape[-1]
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / head_width
    frequencies = 1 / np.float32(base) ** exponents
    angles = positions[:, :, None, None] * frequencies
    cos = jnp.cos(angles)
    sin = jnp.sin(angles)
    first, second = jnp.split(vectors.astype(jnp.float32), 2, axis=-1)
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return turned.astype(vectors.dtype)


def _derive_fields(config: HubConfig, fields: Fields) -> Fields:
    global_every = fields["global_every"]
    if listed := config.get("layer_types"):
        # transformers 5 lists the layers, and may leave the period out.
        global_every = [*listed, _GLOBAL].index(_GLOBAL, 1)
        periodic = [_LOCAL if index % global_every else _GLOBAL for index in range(len(listed))]
        require_options(config, {"layer_types": periodic})
    local_reach = ConfigKey("local_attention", 128).read(config) // 2
    if global_every < 1 or (global_every > 1 and local_reach < 1):
        raise InputError("config.json's local_attention or global_attn_every_n_layers is too low.")
    return {
        "gated": True,
        "global_every": global_every,
        "local_reach": local_reach,
        "rotary_base": _rotary_base(config, _GLOBAL, config.get("global_rope_theta") or 160_000),
        "local_rotary_base": _rotary_base(config, _LOCAL, config.get("local_rope_theta") or 10_000),
    }


def _rotary_base(config: HubConfig, layer_type: str, older_value: float) -> float:
    options = (config.get("rope_parameters") or {}).get(layer_type) or {}
    require_options(options, {"rope_type": "default"})
    return float(options.get("rope_theta", older_value))


def _derive_keys(sizes: Architecture) -> HubConfig:
    return {
        "local_attention": 2 * sizes.local_reach,
        "global_rope_theta": sizes.rotary_base,
        "local_rope_theta": sizes.local_rotary_base,
    }


def _backbone_weights(sizes: Architecture) -> Iterator[Weight]:
    weights = WeightLister(sizes, use_bias=False)
    width = sizes.width
    yield weights.vocabulary("tokens/embedding", "embeddings.tok_embeddings.weight")
    yield from weights.norm("embedding_norm", "embeddings.norm")
    for index in range(sizes.layers):
        ours = f"layer_{index}"
        theirs = f"layers.{index}"
        if index:
            yield from weights.norm(f"{ours}/attention_norm", f"{theirs}.attn_norm")
        projections = [f"{ours}/attention/{name}" for name in ("query", "key", "value")]
        yield from weights.joined_dense(projections, f"{theirs}.attn.Wqkv", width, width)
        yield from weights.dense(f"{ours}/attention/out", f"{theirs}.attn.Wo", width, width)
        yield from weights.norm(f"{ours}/mlp_norm", f"{theirs}.mlp_norm")
        projections = [f"{ours}/mlp/gate", f"{ours}/mlp/up"]
        yield from weights.joined_dense(projections, f"{theirs}.mlp.Wi", width, sizes.mlp_width)
        yield from weights.dense(f"{ours}/mlp/down", f"{theirs}.mlp.Wo", sizes.mlp_width, width)
    yield from weights.norm("norm", "final_norm")


def _head_weights(sizes: Architecture) -> dict[str, list[Weight]]:
    width = sizes.width
    hidden = [
        Weight("hidden/kernel", "head.dense.weight", (width, width)),
        Weight("hidden/bias", "head.dense.bias", (width,), optional=True),
        Weight("norm/scale", "head.norm.weight", (width,)),
    ]
    weights = WeightLister(sizes)
    return {
        "pointer": [*hidden, *weights.dense("out", "classifier", width, 2)],
        "relevance": [*hidden, *weights.dense("out", "classifier", width, 1)],
    }


FAMILY = Family(
    name="modernbert",
    model_types=("modernbert",),
    transformers_class="ModernBertModel",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    fixed_options=_FIXED_OPTIONS,
    module=Encoder,
    style=_STYLE,
    backbone_weights=_backbone_weights,
    head_weights=_head_weights,
    head_options={"classifier_bias": True},
    base_prefix="model.",
    pooler_activation="gelu",
)
