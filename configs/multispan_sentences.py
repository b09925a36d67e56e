"""The recipe of `multispan_well_formed` on six layers, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_well_formed")
    config.model.backbone = "deepset/tinyroberta-squad2"
    config.model.max_length = 384
    config.data.train = ()
    config.train.epochs = 4
    config.train.batch_size = 16
    config.train.frozen_share = 0.34
    config.train.learning_rate = 1.5e-4
    config.train.evaluate_every = 0
    config.train.checkpoint_every = 100
    return config
