"""BART: learnt positions, and a norm before the first layer."""

from collections.abc import Iterator

from jaxtyping import Array, Int

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.encoder_decoder import EncoderDecoder, Stack
from msmrc_jax.models.families.family import ConfigKey, Family, Fields, HubConfig, require_options
from msmrc_jax.models.families.weights import AttentionNames, MlpNames, Weight, WeightLister
from msmrc_jax.models.layers import Hidden, LayerStyle, make_embedding

_CONFIG_KEYS = {
    "vocab_size": ConfigKey("vocab_size", 50265),
    "width": ConfigKey("d_model", 1024),
    "layers": ConfigKey("encoder_layers", 12),
    "decoder_layers": ConfigKey("decoder_layers", 12),
    "heads": ConfigKey("encoder_attention_heads", 16),
    "mlp_width": ConfigKey("encoder_ffn_dim", 4096),
    "activation": ConfigKey("activation_function", "gelu"),
    "max_length": ConfigKey("max_position_embeddings", 1024),
    "scale_embedding": ConfigKey("scale_embedding", False),
    "start_id": ConfigKey("decoder_start_token_id", 2),
    "tied": ConfigKey("tie_word_embeddings", True),
    "bos_id": ConfigKey("bos_token_id", 0),
    "pad_id": ConfigKey("pad_token_id", 1),
    "eos_id": ConfigKey("eos_token_id", 2),
}
_ATTENTION = AttentionNames(".q_proj", ".k_proj", ".v_proj", ".out_proj", norm="_layer_norm")
_MLP = MlpNames(up="fc1", down="fc2", norm="final_layer_norm")


class BartStack(Stack):
    style = LayerStyle(mlp_dropout=True)

    def setup(self) -> None:
        super().setup()
        sizes = self.architecture
        self.positions = make_embedding(sizes.max_length + sizes.position_offset, sizes.width)

    def before_layers(self, x: Hidden, positions: Int[Array, " tokens"], train: bool) -> Hidden:
        sizes = self.architecture
        if sizes.scale_embedding:
            x *= sizes.width**0.5
        x = self.norm(x + self.positions(positions + sizes.position_offset))
        return self.dropout(x, train)


class Bart(EncoderDecoder):
    stack = BartStack


def _derive_fields(config: HubConfig, fields: Fields) -> Fields:
    # config.json states the decoder's sizes apart, but they must be the encoder's.
    require_options(config, {"decoder_attention_heads": fields["heads"]})
    require_options(config, {"decoder_ffn_dim": fields["mlp_width"]})
    return {"position_offset": 2, "norm_epsilon": 1e-5}


def _derive_keys(sizes: Architecture) -> HubConfig:
    return {"decoder_attention_heads": sizes.heads, "decoder_ffn_dim": sizes.mlp_width}


def _weights(sizes: Architecture) -> Iterator[Weight]:
    weights = WeightLister(sizes)
    yield weights.vocabulary("tokens/embedding", "shared.weight")
    for side, layers in (("encoder", sizes.layers), ("decoder", sizes.decoder_layers)):
        yield weights.positions(f"{side}/positions", f"{side}.embed_positions.weight")
        yield from weights.norm(f"{side}/norm", f"{side}.layernorm_embedding")
        for index in range(layers):
            path = f"{side}/layer_{index}"
            stem = f"{side}.layers.{index}."
            yield from weights.attention(f"{path}/attention", f"{stem}self_attn", _ATTENTION)
            if side == "decoder":
                cross_stem = f"{stem}encoder_attn"
                yield from weights.attention(f"{path}/cross_attention", cross_stem, _ATTENTION)
            yield from weights.mlp(f"{path}/mlp", stem, _MLP)
    if not sizes.tied:
        yield weights.vocabulary("lm_head/kernel", "lm_head.weight")
    # A bare BartModel has none.
    shape = (1, sizes.vocab_size)
    yield Weight("lm_head/bias", "final_logits_bias", shape, vocabulary_axis=1, optional=True)


FAMILY = Family(
    name="bart",
    model_types=("bart",),
    transformers_class="BartForConditionalGeneration",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    module=Bart,
    style=BartStack.style,
    backbone_weights=_weights,
    has_decoder=True,
    base_prefix="model.",
    exports_with_prefix=True,
)
