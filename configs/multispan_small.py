"""The recipe of `multispan_base` on MiniLM, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_base")
    config.model.backbone = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.model.max_length = 256
    config.data.train = ()
    config.train.batch_size = 16
    # Less work for each step, and a higher rate for the layers that still learn.
    config.train.frozen_share = 0.34
    config.train.learning_rate = 2.5e-4
    config.train.evaluate_every = 600
    config.train.checkpoint_every = 250
    return config
