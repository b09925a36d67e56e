"""The multi-span paper's Table 3, n-gram (4, 0.5)."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_ngram2")
    config.decode.n_max = 4
    return config
