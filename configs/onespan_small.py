"""The one-span baseline, trained like multispan_small but with nothing frozen."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_small")
    config.task = "onespan"
    config.train.frozen_share = 0.0
    return config
