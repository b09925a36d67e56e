"""A sweep: the multi-span paper's Table 3 on two CPU cores. Give it data.train and --test."""

from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import load_config

_DECODINGS = [
    {"composer": "ngram", "n_max": 2},
    {"composer": "ngram", "n_max": 4},
    {"composer": "syntactic"},
]
_OURS = {
    "loss.word_weight": 0.25,
    "loss.boundary_weight": 1.0,
    "decode.composer": "expected_overlap",
}
_GENERATOR = {
    "task": "reag",
    "model.backbone": "google/flan-t5-small",
    "model.prompt": "flan",
    "model.fusion": True,
    "model.max_answer_length": 64,
    "data.sample_passages": True,
    "loss.beta_start": 0.0,
    "loss.beta_end": 0.0,
    "train.epochs": 1,
    "train.frozen_share": 0.625,
    "train.learning_rate": 7e-4,
}
_SYSTEMS: list[dict[str, Any]] = [
    {"name": "onespan", "task": "onespan", "loss.boundary_weight": 1.0},
    {"name": "multispan", "decodings": _DECODINGS},
    {"name": "ours", **_OURS},
    {"name": "ordered", "task": "ordered", **_OURS},
    {"name": "generator", **_GENERATOR},
]


def get_config() -> ConfigDict:
    config = load_config("multispan_ngram2")
    config.model.backbone = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.model.dropout = 0.0
    config.model.attention_dropout = 0.0
    config.data.train = ()
    config.data.dev = "none"
    config.data.references = "sentences"
    config.data.negatives = 0
    config.data.borrow_share = 0.0
    config.decode.style = "long"
    config.decode.engine = "auto"
    config.train.batch_size = 16
    config.train.frozen_share = 0.34
    config.train.learning_rate = 2.5e-4
    config.train.new_head_rate_factor = 10
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [system | {"seed": seed} for seed in range(3) for system in _SYSTEMS]


def get_table() -> dict[str, Any]:
    return {"name": "multispan_3", "selected_passage": True}
