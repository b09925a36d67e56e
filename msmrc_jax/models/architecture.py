"""What a network is (`Architecture`) and how it is computed (`Numerics`)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError

VOCABULARY_MULTIPLE = 128
_FAMILIES = {"xlm-roberta": "roberta", "camembert": "roberta", "mt5": "t5"}
_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new", "swish": "silu"}
# T5's positions are relative, so only memory limits its input.
_UNLIMITED = 1 << 16

# Our field: (its key in config.json, transformers' default). Read and written by the same table.
_BERT_KEYS: dict[str, tuple[str, Any]] = {
    "vocab_size": ("vocab_size", 30522),
    "width": ("hidden_size", 768),
    "layers": ("num_hidden_layers", 12),
    "heads": ("num_attention_heads", 12),
    "mlp_width": ("intermediate_size", 3072),
    "activation": ("hidden_act", "gelu"),
    "max_length": ("max_position_embeddings", 512),
    "type_count": ("type_vocab_size", 2),
    "norm_epsilon": ("layer_norm_eps", 1e-12),
    "pad_id": ("pad_token_id", 0),
}
_BOS_PAD_EOS: dict[str, tuple[str, Any]] = {
    "bos_id": ("bos_token_id", 0),
    "pad_id": ("pad_token_id", 1),
    "eos_id": ("eos_token_id", 2),
}
_KEYS: dict[str, dict[str, tuple[str, Any]]] = {
    "bert": _BERT_KEYS,
    "roberta": {**_BERT_KEYS, **_BOS_PAD_EOS, "vocab_size": ("vocab_size", 50265)},
    "distilbert": {
        "vocab_size": ("vocab_size", 30522),
        "width": ("dim", 768),
        "layers": ("n_layers", 6),
        "heads": ("n_heads", 12),
        "mlp_width": ("hidden_dim", 3072),
        "activation": ("activation", "gelu"),
        "max_length": ("max_position_embeddings", 512),
        "pad_id": ("pad_token_id", 0),
    },
    "t5": {
        "vocab_size": ("vocab_size", 32128),
        "width": ("d_model", 512),
        "layers": ("num_layers", 6),
        "decoder_layers": ("num_decoder_layers", 0),
        "heads": ("num_heads", 8),
        "head_width": ("d_kv", 64),
        "mlp_width": ("d_ff", 2048),
        "activation": ("feed_forward_proj", "relu"),
        "norm_epsilon": ("layer_norm_epsilon", 1e-6),
        "position_buckets": ("relative_attention_num_buckets", 32),
        "max_distance": ("relative_attention_max_distance", 128),
        "pad_id": ("pad_token_id", 0),
        "eos_id": ("eos_token_id", 1),
        "start_id": ("decoder_start_token_id", 0),
        "tied": ("tie_word_embeddings", True),
    },
    "bart": {
        "vocab_size": ("vocab_size", 50265),
        "width": ("d_model", 1024),
        "layers": ("encoder_layers", 12),
        "decoder_layers": ("decoder_layers", 12),
        "heads": ("encoder_attention_heads", 16),
        "mlp_width": ("encoder_ffn_dim", 4096),
        "activation": ("activation_function", "gelu"),
        "max_length": ("max_position_embeddings", 1024),
        "scale_embedding": ("scale_embedding", False),
        "start_id": ("decoder_start_token_id", 2),
        "tied": ("tie_word_embeddings", True),
        **_BOS_PAD_EOS,
    },
}
# Options that would change the computation, and the only value of each that we implement.
_FIXED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "normalize_before": False,
    "add_final_layer_norm": False,
    "pruned_heads": {},
    "quantization_config": None,
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A backbone's sizes and token ids. Fields are scalars, so that it survives JSON."""

    family: str
    vocab_size: int
    width: int
    layers: int
    heads: int
    head_width: int
    mlp_width: int
    max_length: int  # Usable positions, after `position_offset`.
    activation: str = "gelu"
    gated: bool = False
    norm_epsilon: float = 1e-12
    type_count: int = 0
    position_offset: int = 0
    position_buckets: int = 0
    max_distance: int = 0
    decoder_layers: int = 0
    tied: bool = True
    scale_embedding: bool = False
    scale_output: bool = False
    pad_id: int = 0
    start_id: int = 0
    bos_id: int | None = None
    eos_id: int | None = None

    @property
    def generative(self) -> bool:
        return self.family in ("t5", "bart")

    @property
    def padded_vocab_size(self) -> int:
        """The rows of a vocabulary table, which must divide over a mesh."""
        return -(-self.vocab_size // VOCABULARY_MULTIPLE) * VOCABULARY_MULTIPLE

    @property
    def decoder_prefix(self) -> tuple[int, ...]:
        """The ids that start the decoder, in training and in decoding."""
        if self.family == "bart" and self.bos_id is not None:
            return (self.start_id, self.bos_id)
        return (self.start_id,) if self.generative else (self.pad_id,)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Architecture":
        """Reads the contents of a Hugging Face config.json."""
        kind = str(config.get("model_type"))
        family = _FAMILIES.get(kind, kind)
        if family not in _KEYS:
            raise InputError(
                f"The model type {kind!r} is not supported. "
                "Use a BERT, DistilBERT, RoBERTa, T5 or BART checkpoint."
            )
        fields = {field: _value(config, *entry) for field, entry in _KEYS[family].items()}
        fixed = dict(_FIXED)
        if family == "t5":
            projection = fields["activation"]
            fields["gated"] = projection.startswith("gated-")
            # transformers reads "gated-gelu" as the tanh approximation.
            default = "gelu_new" if projection == "gated-gelu" else projection.split("-")[-1]
            fields["activation"] = config.get("dense_act_fn") or default
            fields["decoder_layers"] = fields["decoder_layers"] or fields["layers"]
            # Before transformers 5, the tying flag also switched the scaling.
            fields["scale_output"] = _value(config, "scale_decoder_outputs", fields["tied"])
            fields["max_length"] = _UNLIMITED
        elif fields["heads"] < 1 or fields["width"] % fields["heads"]:
            raise InputError("config.json's width is not a multiple of its number of heads.")
        else:
            fields["head_width"] = fields["width"] // fields["heads"]
        if family == "roberta":
            fields["position_offset"] = fields["pad_id"] + 1
            fields["max_length"] -= fields["position_offset"]
        if family == "bart":
            fields.update(position_offset=2, norm_epsilon=1e-5)
            fixed["decoder_attention_heads"] = fields["heads"]
            fixed["decoder_ffn_dim"] = fields["mlp_width"]
        for key, supported in fixed.items():
            if config.get(key) not in (None, supported):
                raise InputError(
                    f"config.json sets {key} to {config[key]!r}, which is not supported. "
                    f"Use a checkpoint in which it is {supported!r}."
                )
        fields["activation"] = _ACTIVATIONS.get(fields["activation"], fields["activation"])
        if fields["activation"] not in ("gelu", "gelu_new", "relu", "silu"):
            raise InputError(
                f"The activation {fields['activation']!r} is not supported. "
                "Use a checkpoint with GELU, ReLU or SiLU."
            )
        return cls(family=family, **fields)

    def to_config(self) -> dict[str, Any]:
        """The inverse of `from_config`."""
        config = {key: getattr(self, field) for field, (key, _) in _KEYS[self.family].items()}
        config["model_type"] = self.family
        if self.family == "roberta":
            config["max_position_embeddings"] += self.position_offset
        if self.family == "bart":
            config.update(decoder_attention_heads=self.heads, decoder_ffn_dim=self.mlp_width)
        if self.family == "t5":
            projection = "gated-" * self.gated + self.activation
            config.update(
                feed_forward_proj=projection.replace("gated-gelu_new", "gated-gelu"),
                dense_act_fn=self.activation,
                scale_decoder_outputs=self.scale_output,
                # transformers takes the scaling from this flag, and the tying from the tensors.
                tie_word_embeddings=self.scale_output,
            )
        return config


def _value(config: Mapping[str, Any], key: str, default: Any) -> Any:
    value = config.get(key)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise InputError(
            f"config.json sets {key} to {value!r}, but it must be a value like {default!r}."
        )
    return value


@dataclasses.dataclass(frozen=True)
class Numerics:
    """Parameters, norms' statistics, softmax and logits are float32 whatever `dtype` is."""

    dtype: str = "float32"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    remat: bool = False
    fused_attention: bool = False  # In an encoder, while it trains.

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "bfloat16"):
            raise InputError(f"The dtype must be float32 or bfloat16, not {self.dtype!r}.")
        for rate in (self.dropout, self.attention_dropout):
            if not 0 <= rate < 1:
                raise InputError(f"A dropout rate must be at least 0 and below 1, not {rate}.")
