"""ELECTRA: BERT's encoder, whose embeddings may be narrower than its layers."""

import dataclasses
import functools
from collections.abc import Iterator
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
from msmrc_jax.models.families.weights import Weight, WeightLister

_CONFIG_KEYS = bert.CONFIG_KEYS | {
    "width": ConfigKey("hidden_size", 256),
    "heads": ConfigKey("num_attention_heads", 4),
    "mlp_width": ConfigKey("intermediate_size", 1024),
    "embedding_width": ConfigKey("embedding_size", 128),
}


def _read_config(config: HubConfig) -> Architecture:
    fields = read_fields(config, _CONFIG_KEYS)
    if fields["embedding_width"] == fields["width"]:
        fields["embedding_width"] = 0
    return make_architecture("electra", **fields)


def _write_config(sizes: Architecture) -> dict[str, Any]:
    embedding_size = sizes.embedding_width or sizes.width
    return write_fields(sizes, _CONFIG_KEYS) | {"embedding_size": embedding_size}


def _backbone_weights(sizes: Architecture) -> Iterator[Weight]:
    narrow = sizes.embedding_width
    yield from bert.embedding_weights(dataclasses.replace(sizes, width=narrow or sizes.width))
    if narrow:
        lister = WeightLister(sizes)
        yield from lister.dense("embedding_projection", "embeddings_project", narrow, sizes.width)
    yield from bert.layer_weights(sizes)


FAMILY = Family(
    model_types=("electra",),
    transformers_class="ElectraModel",
    read_config=_read_config,
    write_config=_write_config,
    module=bert.Encoder,
    style=bert.STYLE,
    backbone_weights=_backbone_weights,
    head_weights=functools.partial(
        bert.head_weights, pooler="classifier.dense", classifier="classifier.out_proj"
    ),
    base_prefix="electra.",
    pooler_activation="gelu",
)
