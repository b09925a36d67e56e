"""RoBERTa: BERT's encoder, with positions that start after the padding id."""

import dataclasses
import functools

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import bert
from msmrc_jax.models.families.family import ConfigKey, Fields, HubConfig

_CONFIG_KEYS = bert.CONFIG_KEYS | {
    "vocab_size": ConfigKey("vocab_size", 50265),
    "bos_id": ConfigKey("bos_token_id", 0),
    "pad_id": ConfigKey("pad_token_id", 1),
    "eos_id": ConfigKey("eos_token_id", 2),
}


def _derive_fields(config: HubConfig, fields: Fields) -> Fields:
    offset = fields["pad_id"] + 1
    return {"position_offset": offset, "max_length": fields["max_length"] - offset}


def _derive_keys(sizes: Architecture) -> HubConfig:
    return {"max_position_embeddings": sizes.max_length + sizes.position_offset}


FAMILY = dataclasses.replace(
    bert.FAMILY,
    name="roberta",
    model_types=("roberta", "xlm-roberta", "camembert"),
    transformers_class="RobertaModel",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    head_weights=functools.partial(
        bert.head_weights, pooler="classifier.dense", classifier="classifier.out_proj"
    ),
    base_prefix="roberta.",
)
