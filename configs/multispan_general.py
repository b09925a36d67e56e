"""The recipe of `multispan_general_base` on six layers, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_general_base")
    config.model.backbone = "deepset/tinyroberta-squad2"
    config.model.max_length = 384
    # One pass is too short to overfit.
    config.model.dropout = 0.0
    config.data.train = ()
    config.train.epochs = 1
    config.train.batch_size = 16
    config.train.frozen_share = 0.5
    config.train.learning_rate = 1e-4
    config.train.warmup_share = 0.05
    config.train.evaluate_every = 0
    config.train.checkpoint_every = 100
    config.decode.pointer_weight = 0.2
    config.decode.length_weight = 0.4
    return config
