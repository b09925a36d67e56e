"""A sweep: the REAG paper's Table 3 on two CPU cores. Give it data.train and --test."""

from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import load_config

_SYSTEMS: list[dict[str, Any]] = [
    {"name": "reag"},
    {"name": "no_rationale", "loss.beta_start": 0.0, "loss.beta_end": 0.0},
    {"name": "constant_beta", "loss.beta_end": 1.0},
]


def get_config() -> ConfigDict:
    config = load_config("reag_t5_base")
    config.model.backbone = "google/flan-t5-small"
    config.model.prompt = "flan"
    config.model.max_answer_length = 64
    config.model.dropout = 0.0
    config.model.attention_dropout = 0.0
    config.data.train = ()
    config.data.dev = "none"
    config.data.references = "sentences"
    # Each question is read with its selected passage alone.
    config.data.sample_passages = True
    config.data.negatives = 0
    config.data.borrow_share = 0.0
    config.decode.style = "long"
    config.decode.engine = "auto"
    config.train.epochs = 1
    config.train.batch_size = 16
    config.train.frozen_share = 0.625
    config.train.learning_rate = 7e-4
    config.train.new_head_rate_factor = 10
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [system | {"seed": seed} for seed in range(3) for system in _SYSTEMS]


def get_table() -> dict[str, Any]:
    return {"name": "reag_3", "selected_passage": True}
