"""DistilBERT: BERT's encoder without token types, under other names."""

import dataclasses
import functools

from msmrc_jax.models.families import bert
from msmrc_jax.models.families.family import ConfigKey
from msmrc_jax.models.families.weights import AttentionNames, MlpNames

_CONFIG_KEYS = {
    "vocab_size": ConfigKey("vocab_size", 30522),
    "width": ConfigKey("dim", 768),
    "layers": ConfigKey("n_layers", 6),
    "heads": ConfigKey("n_heads", 12),
    "mlp_width": ConfigKey("hidden_dim", 3072),
    "activation": ConfigKey("activation", "gelu"),
    "max_length": ConfigKey("max_position_embeddings", 512),
    "pad_id": ConfigKey("pad_token_id", 0),
}
_ATTENTION = AttentionNames(
    query="attention.q_lin",
    key="attention.k_lin",
    value="attention.v_lin",
    out="attention.out_lin",
    norm="sa_layer_norm",
)
_MLP = MlpNames(up="ffn.lin1", down="ffn.lin2", norm="output_layer_norm")

FAMILY = dataclasses.replace(
    bert.FAMILY,
    name="distilbert",
    model_types=("distilbert",),
    transformers_class="DistilBertModel",
    config_keys=_CONFIG_KEYS,
    backbone_weights=functools.partial(
        bert.encoder_weights, layer_stem="transformer.layer", attention=_ATTENTION, mlp=_MLP
    ),
    head_weights=functools.partial(
        bert.head_weights, pooler="pre_classifier", classifier="classifier"
    ),
    base_prefix="distilbert.",
    pooler_activation="relu",
)
