"""A sweep: the multi-span paper's Table 3 at full size, with three seeds."""

from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import load_config

_GENERATOR = {
    "loss.beta_start": 0.0,
    "loss.beta_end": 0.0,
    "train.new_head_rate_factor": 10,
    "model.overflow": "cut",
    "decode.yes_no": True,
    "decode.restore_characters": False,
    "decode.lexical_check": False,
}
_DECODINGS = [
    {"composer": "ngram", "n_max": 2},
    {"composer": "ngram", "n_max": 4},
    {"composer": "syntactic"},
]
_SYSTEMS: list[dict[str, Any]] = [
    {"name": "multispan", "decodings": _DECODINGS},
    {"name": "onespan", "task": "onespan", "loss.boundary_weight": 1.0},
    {"name": "seq2seq", "task": "seq2seq", **_GENERATOR},
    {"name": "bart", "task": "reag", "model.backbone": "facebook/bart-base", **_GENERATOR},
]


def get_config() -> ConfigDict:
    return load_config("multispan_ngram2")


def get_sweep() -> list[dict[str, Any]]:
    return [system | {"seed": seed} for seed in range(3) for system in _SYSTEMS]


def get_table() -> dict[str, Any]:
    return {"name": "multispan_3", "test": "msmarco/v2.1/answerable:test", "selected_passage": True}
