"""Where each of our parameters lies in a Hugging Face checkpoint, for reading and for writing."""

from collections.abc import Iterator
from typing import NamedTuple

from msmrc_jax.models.architecture import Architecture


class Weight(NamedTuple):
    path: str  # Ours, joined by slashes.
    name: str  # Theirs, without the base model's prefix.
    shape: tuple[int, ...]  # Theirs.
    vocabulary_axis: int | None = None  # Their axis that we pad.

    @property
    def transposed(self) -> bool:
        return self.path.endswith("/kernel")


# A layer: its stem; query, key, value, out and norm; then up, down and norm.
_BERT_LAYER = (
    "encoder.layer.{}.",
    (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
    ),
    ("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT_LAYER = (
    "transformer.layer.{}.",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"),
    ("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
_RELEVANCE = {
    "bert": ("pooler.dense", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
    "roberta": ("classifier.dense", "classifier.out_proj"),
}


def backbone_weights(a: Architecture) -> list[Weight]:
    if not a.generative:
        return list(_encoder(a))
    weights = [Weight("tokens/embedding", "shared.weight", (a.vocab_size, a.width), 0)]
    for side, count in (("encoder", a.layers), ("decoder", a.decoder_layers)):
        weights += (_t5_stack if a.family == "t5" else _bart_stack)(a, side, count)
    if not a.tied:
        weights.append(Weight("lm_head/kernel", "lm_head.weight", (a.vocab_size, a.width), 0))
    if a.family == "bart":
        weights.append(Weight("lm_head/bias", "final_logits_bias", (1, a.vocab_size), 1))
    return weights


def head_weights(a: Architecture) -> dict[str, list[Weight]]:
    """The pretrained heads that a checkpoint may hold, as `TokenHead` parameters."""
    if a.generative:
        return {}
    hidden, out = _RELEVANCE[a.family]
    return {
        "pointer": [*_dense(a, "out", "qa_outputs", a.width, 2)],
        "relevance": [
            *_dense(a, "hidden", hidden, a.width, a.width),
            *_dense(a, "out", out, a.width, 1),
        ],
    }


def _encoder(a: Architecture) -> Iterator[Weight]:
    name = "embeddings.{}_embeddings.weight".format
    yield Weight("tokens/embedding", name("word"), (a.vocab_size, a.width), 0)
    yield _positions(a, "positions", name("position"))
    if a.type_count:
        yield Weight("types/embedding", name("token_type"), (a.type_count, a.width))
    yield from _norm(a, "norm", "embeddings.LayerNorm")
    stem, attention, mlp = _DISTILBERT_LAYER if a.family == "distilbert" else _BERT_LAYER
    for i in range(a.layers):
        yield from _attention(a, f"layer_{i}/attention", stem.format(i), *attention)
        yield from _mlp(a, f"layer_{i}/mlp", stem.format(i), *mlp)


def _bart_stack(a: Architecture, side: str, count: int) -> Iterator[Weight]:
    yield _positions(a, f"{side}/positions", f"{side}.embed_positions.weight")
    yield from _norm(a, f"{side}/norm", f"{side}.layernorm_embedding")
    parts = (".q_proj", ".k_proj", ".v_proj", ".out_proj", "_layer_norm")
    for i in range(count):
        path, stem = f"{side}/layer_{i}", f"{side}.layers.{i}."
        yield from _attention(a, f"{path}/attention", f"{stem}self_attn", *parts)
        if side == "decoder":
            yield from _attention(a, f"{path}/cross_attention", f"{stem}encoder_attn", *parts)
        yield from _mlp(a, f"{path}/mlp", stem, "fc1", "fc2", "final_layer_norm")


def _t5_stack(a: Architecture, side: str, count: int) -> Iterator[Weight]:
    yield Weight(
        f"{side}/distances/embedding",
        f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        (a.position_buckets, a.heads),
    )
    yield from _norm(a, f"{side}/norm", f"{side}.final_layer_norm")
    attentions = [("attention", "SelfAttention")]
    if side == "decoder":
        attentions.append(("cross_attention", "EncDecAttention"))
    for i in range(count):
        path, stem = f"{side}/layer_{i}", f"{side}.block.{i}.layer"
        for j, (ours, theirs) in enumerate(attentions):
            parts = [f"{theirs}.{part}" for part in "qkvo"] + ["layer_norm"]
            yield from _attention(a, f"{path}/{ours}", f"{stem}.{j}.", *parts)
        stem = f"{stem}.{len(attentions)}."
        up = "DenseReluDense.wi_1" if a.gated else "DenseReluDense.wi"
        yield from _mlp(a, f"{path}/mlp", stem, up, "DenseReluDense.wo", "layer_norm")
        if a.gated:
            gate = f"{stem}DenseReluDense.wi_0"
            yield from _dense(a, f"{path}/mlp/gate", gate, a.width, a.mlp_width)


def _attention(a: Architecture, path: str, stem: str, *parts: str) -> Iterator[Weight]:
    *projections, out, norm = parts
    inner = a.heads * a.head_width
    for ours, theirs in zip(("query", "key", "value"), projections, strict=True):
        yield from _dense(a, f"{path}/{ours}", stem + theirs, a.width, inner)
    yield from _dense(a, f"{path}/out", stem + out, inner, a.width)
    yield from _norm(a, f"{path}_norm", stem + norm)


def _mlp(a: Architecture, path: str, stem: str, up: str, down: str, norm: str) -> Iterator[Weight]:
    yield from _dense(a, f"{path}/up", stem + up, a.width, a.mlp_width)
    yield from _dense(a, f"{path}/down", stem + down, a.mlp_width, a.width)
    yield from _norm(a, f"{path}_norm", stem + norm)


def _positions(a: Architecture, path: str, name: str) -> Weight:
    return Weight(f"{path}/embedding", name, (a.max_length + a.position_offset, a.width))


def _dense(a: Architecture, path: str, name: str, inputs: int, outputs: int) -> Iterator[Weight]:
    yield Weight(f"{path}/kernel", f"{name}.weight", (outputs, inputs))
    if a.family != "t5":
        yield Weight(f"{path}/bias", f"{name}.bias", (outputs,))


def _norm(a: Architecture, path: str, name: str) -> Iterator[Weight]:
    yield Weight(f"{path}/scale", f"{name}.weight", (a.width,))
    if a.family != "t5":
        yield Weight(f"{path}/bias", f"{name}.bias", (a.width,))
