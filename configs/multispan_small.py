"""The multi-span reader and ranker on MiniLM, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("onespan_small")
    config.task = "multispan"
    config.model.relevance_head = True
    config.data.negatives = 5
    config.data.borrow_share = 0.12
    config.data.unanswerable_share = 0.01
    # Less work for each step, and a higher rate for the layers that still learn.
    config.train.frozen_share = 0.34
    config.model.attention_dropout = 0.0
    config.train.learning_rate = 2.5e-4
    config.train.new_head_rate_factor = 3
    return config
