"""ELECTRA: BERT's encoder, whose embeddings may be narrower than its layers."""

import dataclasses
import functools
from collections.abc import Iterator

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import bert
from msmrc_jax.models.families.family import ConfigKey, Family, Fields, HubConfig
from msmrc_jax.models.families.weights import Weight, WeightLister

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


def _backbone_weights(sizes: Architecture) -> Iterator[Weight]:
    narrow = sizes.embedding_width
    yield from bert.embedding_weights(dataclasses.replace(sizes, width=narrow or sizes.width))
    if narrow:
        lister = WeightLister(sizes)
        yield from lister.dense("embedding_projection", "embeddings_project", narrow, sizes.width)
    yield from bert.layer_weights(sizes)


FAMILY = Family(
    name="electra",
    model_types=("electra",),
    transformers_class="ElectraModel",
    config_keys=_CONFIG_KEYS,
    derive_fields=_derive_fields,
    derive_keys=_derive_keys,
    module=bert.Encoder,
    style=bert.STYLE,
    backbone_weights=_backbone_weights,
    head_weights=functools.partial(
        bert.head_weights, pooler="classifier.dense", classifier="classifier.out_proj"
    ),
    base_prefix="electra.",
    pooler_activation="gelu",
)
