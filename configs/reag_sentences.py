"""The recipe of `reag_base`, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("reag_base")
    config.model.dropout = 0.0
    config.data.train = ()
    # It reads only the best passage, so it trains on one too.
    config.data.negatives = 0
    config.decode.read_passages = 1
    config.train.epochs = 1
    config.train.batch_size = 16
    config.train.microbatches = 1
    config.train.frozen_share = 0.625
    config.train.evaluate_every = 0
    config.train.checkpoint_every = 100
    return config
