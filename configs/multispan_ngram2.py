"""The multi-span paper's Table 3, n-gram (2, 0.5): its recipe with none of our additions."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.data.train = "msmarco/v2.1/answerable:train"
    config.data.dev = "msmarco/v2.1/answerable:dev"
    config.model.attention_dropout = 0.1
    config.model.relevance_head = False
    config.model.yes_no_head = False
    config.loss.word_weight = 1.0
    config.loss.boundary_weight = 0.0
    config.decode.composer = "ngram"
    config.decode.joining = "plain"
    config.train.tune = False
    config.decode.engine = "jax"
    return config
