"""The one-span baseline on MiniLM, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.task = "onespan"
    config.model.backbone = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.model.max_length = 256
    config.model.relevance_head = False
    config.train.epochs = 2
    config.train.batch_size = 16
    config.train.learning_rate = 1.5e-4
    config.train.evaluate_every = 600
    config.train.checkpoint_every = 250
    return config
