"""T5 1.0, 1.1 and Flan: relative positions, pre-norm layers, and a norm after the last one."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.attention.inputs import Bias
from msmrc_jax.models.encoder_decoder import EncoderDecoder, Stack
from msmrc_jax.models.families.family import ConfigKey, Family, Fields, HubConfig
from msmrc_jax.models.families.weights import AttentionNames, MlpNames, Weight, WeightLister
from msmrc_jax.models.layers import Hidden, LayerStyle, make_embedding

# Positions are relative, so only memory limits the input.
_MAX_LENGTH = 1 << 16
_CONFIG_KEYS = {
    "vocab_size": ConfigKey("vocab_size", 32128),
    "width": ConfigKey("d_model", 512),
    "layers": ConfigKey("num_layers", 6),
    "decoder_layers": ConfigKey("num_decoder_layers", 0),
    "heads": ConfigKey("num_heads", 8),
    "head_width": ConfigKey("d_kv", 64),
    "mlp_width": ConfigKey("d_ff", 2048),
    "activation": ConfigKey("feed_forward_proj", "relu"),
    "norm_epsilon": ConfigKey("layer_norm_epsilon", 1e-6),
    "position_buckets": ConfigKey("relative_attention_num_buckets", 32),
    "max_distance": ConfigKey("relative_attention_max_distance", 128),
    "pad_id": ConfigKey("pad_token_id", 0),
    "eos_id": ConfigKey("eos_token_id", 1),
    "start_id": ConfigKey("decoder_start_token_id", 0),
    "tied": ConfigKey("tie_word_embeddings", True),
}


def distance_buckets(
    distances: Int[Array, "*shape"], buckets: int, max_distance: int, causal: bool
) -> Int[Array, "*shape"]:
    """Near keys have a bucket each, and far ones share buckets that widen geometrically."""
    if causal:
        first_bucket = jnp.zeros_like(distances)
        distances = jnp.maximum(-distances, 0)
    else:
        # Keys after the query take the second half of the buckets.
        buckets //= 2
        first_bucket = (distances > 0) * buckets
        distances = jnp.abs(distances)
    exact = buckets // 2
    # Edges are found on the host: a device's logarithm may round a distance on an edge either way.
    wide_edges = np.ceil(np.geomspace(exact, max_distance, buckets - exact, endpoint=False) - 1e-6)
    edges = np.concatenate([np.arange(1, exact), wide_edges]).astype(np.int32)
    return first_bucket + (distances[..., None] >= edges).sum(-1)


class T5Stack(Stack):
    style = LayerStyle(
        pre_norm=True, rms_norm=True, use_bias=False, scale_queries=False, mlp_dropout=True
    )

    def setup(self) -> None:
        super().setup()
        sizes = self.architecture
        self.distances = make_embedding(sizes.position_buckets, sizes.heads, sizes.width**-0.5)

    def before_layers(self, x: Hidden, positions: Int[Array, " tokens"], train: bool) -> Hidden:
        return self.dropout(x.astype(self.numerics.dtype), train)

    def after_layers(self, x: Hidden, train: bool) -> Hidden:
        return self.dropout(self.norm(x), train)

    def position_bias(self, distances: Int[Array, "*rows q k"]) -> Bias:
        sizes = self.architecture
        count = sizes.position_buckets
        buckets = distance_buckets(distances, count, sizes.max_distance, self.causal)
        # A lookup's gradient would scatter q * k values into a few dozen rows, one at a time.
        one_hot = jax.nn.one_hot(buckets, count)
        table = self.distances.embedding
        return jnp.einsum("bh,...qkb->...hqk", table, one_hot, precision="highest")


class T5(EncoderDecoder):
    stack = T5Stack

    @property
    def token_deviation(self) -> float:
        """1, as in T5, unless the embeddings are also an output layer that nothing scales."""
        sizes = self.architecture
        return sizes.width**-0.5 if sizes.tied and not sizes.scale_output else 1.0


def _derive_fields(config: HubConfig, fields: Fields) -> Fields:
    feed_forward = fields["activation"]  # Such as "relu" or "gated-gelu".
    # transformers reads "gated-gelu" as the tanh approximation.
    implied = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.split("-")[-1]
    # Before transformers 5, the tying flag also switched the scaling.
    scales_output = ConfigKey("scale_decoder_outputs", fields["tied"]).read(config)
    return {
        "max_length": _MAX_LENGTH,
        "gated": feed_forward.startswith("gated-"),
        "activation": config.get("dense_act_fn") or implied,
        "decoder_layers": fields["decoder_layers"] or fields["layers"],
        # mT5 never scales, though transformers 5 saves it as tied.
        "scale_output": scales_output and config["model_type"] != "mt5",
    }


def _derive_keys(sizes: Architecture) -> HubConfig:
    feed_forward = sizes.activation
    if sizes.gated:
        feed_forward = "gated-gelu" if feed_forward == "gelu_new" else f"gated-{feed_forward}"
    return {
        "feed_forward_proj": feed_forward,
        "dense_act_fn": sizes.activation,
        "scale_decoder_outputs": sizes.scale_output,
        # transformers takes the scaling from this flag, and the tying from the tensors.
        "tie_word_embeddings": sizes.scale_output,
    }


def _weights(sizes: Architecture) -> Iterator[Weight]:
    weights = WeightLister(sizes, use_bias=False)
    yield weights.vocabulary("tokens/embedding", "shared.weight")
    for side, layers in (("encoder", sizes.layers), ("decoder", sizes.decoder_layers)):
        yield Weight(
            f"{side}/distances/embedding",
            f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
            (sizes.position_buckets, sizes.heads),
        )
        yield from weights.norm(f"{side}/norm", f"{side}.final_layer_norm")
        for index in range(layers):
            yield from _layer_weights(weights, side, index)
    if not sizes.tied:
        yield weights.vocabulary("lm_head/kernel", "lm_head.weight")


def _layer_weights(weights: WeightLister, side: str, index: int) -> Iterator[Weight]:
    sizes = weights.sizes
    path = f"{side}/layer_{index}"
    block = f"{side}.block.{index}.layer"
    attentions = {"attention": "SelfAttention"}
    if side == "decoder":
        attentions["cross_attention"] = "EncDecAttention"
    for number, (ours, theirs) in enumerate(attentions.items()):
        names = AttentionNames(
            f"{theirs}.q", f"{theirs}.k", f"{theirs}.v", f"{theirs}.o", "layer_norm"
        )
        yield from weights.attention(f"{path}/{ours}", f"{block}.{number}.", names)

    stem = f"{block}.{len(attentions)}."
    up = "DenseReluDense.wi_1" if sizes.gated else "DenseReluDense.wi"
    yield from weights.mlp(f"{path}/mlp", stem, MlpNames(up, "DenseReluDense.wo", "layer_norm"))
    if sizes.gated:
        gate = f"{stem}DenseReluDense.wi_0"
        yield from weights.dense(f"{path}/mlp/gate", gate, sizes.width, sizes.mlp_width)


FAMILY = Family(
    name="t5",
    model_types=("t5", "mt5"),
    transformers_class="T5ForConditionalGeneration",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    module=T5,
    style=T5Stack.style,
    backbone_weights=_weights,
    has_decoder=True,
    prompt=("question:", "context:"),  # As it learnt SQuAD.
    has_position_bias=True,
)
