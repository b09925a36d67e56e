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
# Values of `Architecture`'s fields, by name.
Fields = dict[str, Any]

_ACTIVATIONS = ("gelu", "gelu_new", "relu", "silu")
_ACTIVATION_SYNONYMS = {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new", "swish": "silu"}
# Options that would change the computation, and the only value of each that is implemented.
_FIXED_OPTIONS = {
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

    def read(self, config: HubConfig) -> Any:
        value = config.get(self.name)
        if value is None:
            return self.default
        if not isinstance(value, type(self.default)):
            raise InputError(
                f"config.json sets {self.name} to {value!r}, but it must be a value like"
                f" {self.default!r}."
            )
        return value


@dataclasses.dataclass(frozen=True)
class Family:
    """All that the rest of the package needs to know about one kind of backbone."""

    name: str
    model_types: tuple[str, ...]  # The values of `model_type` in config.json that it reads.
    transformers_class: str  # The class that opens an export.
    config_keys: Mapping[str, ConfigKey]  # By the name of `Architecture`'s field.
    module: Callable[[Architecture, Numerics], nn.Module]
    style: LayerStyle
    backbone_weights: Callable[[Architecture], Iterable[Weight]]
    # The fields that are more than one key's value, given the others; and the keys that hold them.
    derive_fields: Callable[[HubConfig, Fields], Fields] = lambda *_: {}
    derive_keys: Callable[[Architecture], HubConfig] = lambda _: {}
    # As `_FIXED_OPTIONS`, for this family alone.
    fixed_options: Mapping[str, Any] = dataclasses.field(
        default_factory=lambda: {"position_embedding_type": "absolute"}
    )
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

    def read_config(self, config: HubConfig) -> Architecture:
        """Unless the family gives `head_width`, the heads divide the width between them."""
        require_options(config, {**_FIXED_OPTIONS, **self.fixed_options})
        fields = {field: key.read(config) for field, key in self.config_keys.items()}
        fields |= self.derive_fields(config, fields)
        if "head_width" not in fields:
            if fields["heads"] < 1 or fields["width"] % fields["heads"]:
                raise InputError("config.json's width is not a multiple of its number of heads.")
            fields["head_width"] = fields["width"] // fields["heads"]
        fields["activation"] = _ACTIVATION_SYNONYMS.get(fields["activation"], fields["activation"])
        if fields["activation"] not in _ACTIVATIONS:
            raise InputError(
                f"The activation {fields['activation']!r} is not supported. "
                "Use a checkpoint with GELU, ReLU or SiLU."
            )
        return Architecture(family=self.name, **fields)

    def write_config(self, architecture: Architecture) -> dict[str, Any]:
        """The inverse of `read_config`."""
        config = {key.name: getattr(architecture, field) for field, key in self.config_keys.items()}
        return {**config, "model_type": self.model_types[0], **self.derive_keys(architecture)}


def require_options(config: HubConfig, supported: Mapping[str, Any]) -> None:
    for name, value in supported.items():
        if config.get(name) not in (None, value):
            raise InputError(
                f"config.json sets {name} to {config[name]!r}, which is not supported. "
                f"Use a checkpoint in which it is {value!r}."
            )
