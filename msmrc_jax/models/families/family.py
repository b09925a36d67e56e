"""What a model family declares, and the readers of config.json that families share."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn

from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.families.weights import Weight
from msmrc_jax.models.layers import LayerStyle

# The contents of a Hugging Face config.json.
HubConfig = Mapping[str, Any]

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_new",
    "gelu_pytorch_tanh": "gelu_new",
    "gelu_fast": "gelu_new",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
# Options that would change the computation, and the only value of each that is implemented.
_FIXED_OPTIONS = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "normalize_before": False,
    "add_final_layer_norm": False,
    "pruned_heads": {},
    "quantization_config": None,
}


class ConfigKey(NamedTuple):
    """Where config.json holds one of `Architecture`'s fields, and transformers' default for it."""

    name: str
    default: Any


@dataclasses.dataclass(frozen=True)
class Family:
    """All that the rest of the package needs to know about one kind of backbone."""

    model_types: tuple[str, ...]  # The values of `model_type` in config.json that it reads.
    transformers_class: str  # The class that opens an export.
    read_config: Callable[[HubConfig], Architecture]
    write_config: Callable[[Architecture], dict[str, Any]]
    module: Callable[[Architecture, Numerics], nn.Module]
    style: LayerStyle
    backbone_weights: Callable[[Architecture], Iterable[Weight]]
    # The pretrained heads that a checkpoint may hold, by our name for them.
    head_weights: Callable[[Architecture], dict[str, list[Weight]]] = lambda _: {}
    # What config.json must say for transformers to read all of a head's weights.
    head_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # What a checkpoint with a head puts before the names of the backbone's tensors.
    base_prefix: str = ""
    # Whether `transformers_class` expects that prefix too.
    exports_with_prefix: bool = False
    # The activation inside a head that reads a sequence's first token.
    pooler_activation: str = "tanh"
    # The words that the model learnt to expect before a question and before its passage.
    prompt: tuple[str, str] | None = None
    has_decoder: bool = False
    # Whether the encoder's attention has a learnt bias.
    has_position_bias: bool = False
    # Whether that bias depends on a row's tokens, which the fused kernels can't take.
    has_bias_for_each_row: bool = False


def read_value(config: HubConfig, key: ConfigKey) -> Any:
    value = config.get(key.name)
    if value is None:
        return key.default
    if not isinstance(value, type(key.default)):
        raise InputError(
            f"config.json sets {key.name} to {value!r}, but it must be a value like"
            f" {key.default!r}."
        )
    return value


def read_fields(config: HubConfig, keys: Mapping[str, ConfigKey]) -> dict[str, Any]:
    """The values of `Architecture`'s fields that `keys` names."""
    require_options(config, _FIXED_OPTIONS)
    return {field: read_value(config, key) for field, key in keys.items()}


def write_fields(architecture: Architecture, keys: Mapping[str, ConfigKey]) -> dict[str, Any]:
    """The inverse of `read_fields`."""
    config = {key.name: getattr(architecture, field) for field, key in keys.items()}
    return config | {"model_type": architecture.family}


def require_options(config: HubConfig, supported: Mapping[str, Any]) -> None:
    for name, value in supported.items():
        if config.get(name) not in (None, value):
            raise InputError(
                f"config.json sets {name} to {config[name]!r}, which is not supported. "
                f"Use a checkpoint in which it is {value!r}."
            )


def make_architecture(family: str, **fields: Any) -> Architecture:
    """Checks the fields. Unless `head_width` is given, the heads divide the width between them."""
    if "head_width" not in fields:
        if fields["heads"] < 1 or fields["width"] % fields["heads"]:
            raise InputError("config.json's width is not a multiple of its number of heads.")
        fields["head_width"] = fields["width"] // fields["heads"]
    if fields["activation"] not in _ACTIVATIONS:
        raise InputError(
            f"The activation {fields['activation']!r} is not supported. "
            "Use a checkpoint with GELU, ReLU or SiLU."
        )
    fields["activation"] = _ACTIVATIONS[fields["activation"]]
    return Architecture(family=family, **fields)
