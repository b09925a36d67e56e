"""RoBERTa: BERT's encoder, with positions that start after the padding id."""

import functools
from typing import Any

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import bert
from msmrc_jax.models.families.family import (
    ConfigKey,
    Family,
    HubConfig,
    make_architecture,
    read_fields,
    write_fields,
)

_CONFIG_KEYS = bert.CONFIG_KEYS | {
    "vocab_size": ConfigKey("vocab_size", 50265),
    "bos_id": ConfigKey("bos_token_id", 0),
    "pad_id": ConfigKey("pad_token_id", 1),
    "eos_id": ConfigKey("eos_token_id", 2),
}


def _read_config(config: HubConfig) -> Architecture:
    fields = read_fields(config, _CONFIG_KEYS)
    fields["position_offset"] = fields["pad_id"] + 1
    fields["max_length"] -= fields["position_offset"]
    return make_architecture("roberta", **fields)


def _write_config(architecture: Architecture) -> dict[str, Any]:
    config = write_fields(architecture, _CONFIG_KEYS)
    config["max_position_embeddings"] += architecture.position_offset
    return config


FAMILY = Family(
    model_types=("roberta", "xlm-roberta", "camembert"),
    transformers_class="RobertaModel",
    read_config=_read_config,
    write_config=_write_config,
    module=bert.Encoder,
    style=bert.STYLE,
    backbone_weights=bert.encoder_weights,
    head_weights=functools.partial(
        bert.head_weights, pooler="classifier.dense", classifier="classifier.out_proj"
    ),
    base_prefix="roberta.",
)
