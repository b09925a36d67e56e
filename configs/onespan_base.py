"""The multi-span paper's Table 3, one-span baseline."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_ngram2")
    config.task = "onespan"
    config.loss.boundary_weight = 1.0
    return config
