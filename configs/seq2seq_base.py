"""The multi-span paper's Table 3, Seq2Seq baseline: BERT with an LSTM decoder."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_ngram2")
    config.task = "seq2seq"
    config.loss.beta_start = 0.0
    config.loss.beta_end = 0.0
    # The decoder starts from random weights.
    config.train.new_head_rate_factor = 10
    config.model.overflow = "cut"
    config.decode.yes_no = True
    config.decode.restore_characters = False
    config.decode.lexical_check = False
    return config
