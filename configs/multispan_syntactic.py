"""The multi-span paper's Table 3, syntactic (1.0, 0.5). Needs the parse extra."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_ngram2")
    config.decode.composer = "syntactic"
    return config
