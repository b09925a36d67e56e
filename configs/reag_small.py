"""REAG on flan-t5-small, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.task = "reag"
    config.model.backbone = "google/flan-t5-small"
    config.model.max_answer_length = 64
    config.decode.length_penalty = 0.6
    config.train.epochs = 1
    config.train.batch_size = 16
    config.train.learning_rate = 7e-4
    config.train.new_head_rate_factor = 3
    config.train.frozen_share = 0.625
    config.train.evaluate_every = 500
    config.train.checkpoint_every = 250
    return config
