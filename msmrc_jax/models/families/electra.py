"""ELECTRA: BERT's encoder, whose embeddings may be narrower than its layers."""

import dataclasses

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import bert, roberta
from msmrc_jax.models.families.family import ConfigKey, Fields, HubConfig

_CONFIG_KEYS = bert.CONFIG_KEYS | {
    "width": ConfigKey("hidden_size", 256),
    "heads": ConfigKey("num_attention_heads", 4),
    "mlp_width": ConfigKey("intermediate_size", 1024),
    "embedding_width": ConfigKey("embedding_size", 128),
}


def _derive_fields(config: HubConfig, fields: Fields) -> Fields:
    return {"embedding_width": 0} if fields["embedding_width"] == fields["width"] else {}


def _derive_keys(sizes: Architecture) -> HubConfig:
    return {"embedding_size": sizes.embedding_width or sizes.width}


FAMILY = dataclasses.replace(
    bert.FAMILY,
    name="electra",
    model_types=("electra",),
    transformers_class="ElectraModel",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    head_weights=roberta.FAMILY.head_weights,
    base_prefix="electra.",
    pooler_activation="gelu",
)
