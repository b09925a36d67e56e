"""Tiny random Hugging Face checkpoints, with real tokenizers, made without torch or a network."""

import json
import string
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters

from msmrc_jax.models.families import architecture_from_config, family_of

ENCODERS = ("bert", "distilbert", "roberta", "electra", "deberta", "modernbert")
FAMILIES = (*ENCODERS, "t5", "bart")
WORDS = """the of and to in is a an it on for was are as at by with from that this what who how
when where why which does do yes no not well deep metres water city river capital year people
answer question passage present""".split()  # noqa: SIM905

_BERT = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}
_CONFIGS = {
    "bert": _BERT,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64},
    "roberta": {**_BERT, "max_position_embeddings": 514, "type_vocab_size": 1},
    "electra": {**_BERT, "embedding_size": 16},
    "deberta": {
        **_BERT,
        "model_type": "deberta-v2",
        "relative_attention": True,
        "share_att_key": True,
        "position_biased_input": False,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": "p2c|c2p",
        "position_buckets": 8,
        "max_relative_positions": 16,
    },
    "modernbert": {
        **_BERT,
        "pad_token_id": 0,
        "local_attention": 8,
        "global_attn_every_n_layers": 2,
        "classifier_bias": True,
    },
    "t5": {
        "d_model": 32,
        "d_kv": 12,
        "d_ff": 64,
        "num_layers": 2,
        "num_heads": 4,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
        "decoder_start_token_id": 0,
    },
    "bart": {
        "d_model": 32,
        "encoder_layers": 2,
        "decoder_layers": 2,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
    },
}
_STEMS = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "roberta": "Roberta",
    "electra": "Electra",
    "deberta": "DebertaV2",
    "modernbert": "ModernBert",
    "t5": "T5",
    "bart": "Bart",
}
_HEADS = {"pointer": "ForQuestionAnswering", "relevance": "ForSequenceClassification"}


def make_checkpoint(folder, family, *, head=None, seed=0, **overrides):
    """Writes a checkpoint of width 32 with 2 layers. `overrides` go into its config.json."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer, special = {"t5": _unigram, "roberta": _bpe, "bart": _bpe}.get(family, _wordpiece)()
    tokenizer.save(str(folder / "tokenizer.json"))
    stem = "Bert" if family in ("deberta", "modernbert") else _STEMS[family]
    settings = {"tokenizer_class": f"{stem}Tokenizer", "model_max_length": 512, **special}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    bare = "ForConditionalGeneration" if family in ("t5", "bart") else "Model"
    config = {
        "model_type": family,
        "architectures": [_STEMS[family] + _HEADS.get(head, bare)],
        # Like the real T5, ours has more embeddings than its tokenizer has ids.
        "vocab_size": tokenizer.get_vocab_size() + (28 if family == "t5" else 0),
        **_CONFIGS[family],
        **({"id2label": {"0": "LABEL_0"}} if head == "relevance" else {}),
        **overrides,
    }
    architecture = architecture_from_config(config)
    (folder / "config.json").write_text(json.dumps(config))

    weights = list(family_of(architecture).backbone_weights(architecture))
    weights += family_of(architecture).head_weights(architecture)[head] if head else []
    prefix = family_of(architecture).base_prefix if head or family == "bart" else ""
    outside = ("lm_head", "final_logits_bias", "qa_outputs", "classifier", "pre_classifier", "head")
    outside += ("pooler",) if family == "deberta" else ()
    rng = np.random.default_rng(seed)
    tensors = {
        ("" if weight.name.startswith(outside) else prefix) + weight.name: _random(rng, weight)
        for weight in weights
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _random(rng, weight):
    # No zero biases or unit scales, which would hide a tensor that is left out.
    values = rng.normal(0, 0.1, weight.shape) + weight.path.endswith("/scale")
    return values.astype(np.float32)


def _numbered(pieces):
    return {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}


def _wordpiece():
    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    letters = string.ascii_lowercase + string.digits
    pieces = [
        *special.values(),
        *letters,
        *string.punctuation,
        *(f"##{c}" for c in letters),
        *WORDS,
    ]
    tokenizer = Tokenizer(models.WordPiece(_numbered(pieces), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = splitters.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(special.values()))
    return tokenizer, special


def _bpe():
    special = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "cls_token": "<s>",
        "sep_token": "</s>",
    }
    merges = list(dict.fromkeys((f"Ġ{w[:i]}", w[i]) for w in WORDS for i in range(len(w))))
    alphabet = sorted(splitters.ByteLevel.alphabet())
    pieces = [*special.values(), *alphabet, *map("".join, merges), "madeupword0000", "<mask>"]
    tokenizer = Tokenizer(models.BPE(_numbered(pieces), merges))
    tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), trim_offsets=True, add_prefix_space=False
    )
    tokenizer.decoder = decoders.ByteLevel()
    mask = AddedToken("<mask>", lstrip=True, special=True)
    tokenizer.add_special_tokens([*dict.fromkeys(special.values()), mask])
    return tokenizer, {**special, "mask_token": "<mask>"}


def _unigram():
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    # The real vocabulary lacks these too.
    punctuation = [c for c in string.punctuation if c not in "<\\^`{}~"]
    sentinels = ["<extra_id_1>", "<extra_id_0>"]
    pieces = [
        *((token, 0.0) for token in special.values()),
        *((c, -8.0) for c in ["▁", *string.ascii_letters, *string.digits, *punctuation]),
        *((f"▁{word}", -5.0) for word in WORDS),
        *((token, 0.0) for token in sentinels),
    ]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=2))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    tokenizer.pre_tokenizer = splitters.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*special.values(), *sentinels])
    return tokenizer, {**special, "extra_ids": len(sentinels)}
