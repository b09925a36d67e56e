"""REAG on BART-base."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("reag_t5_base")
    config.model.backbone = "facebook/bart-base"
    config.train.learning_rate = 5e-5
    return config
