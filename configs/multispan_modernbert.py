"""The recipe of `multispan_base` on ModernBERT, with windows of 2,048 tokens, for one GPU."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_base")
    config.model.backbone = "answerdotai/ModernBERT-base"
    config.model.max_length = 2048
    config.model.window_overlap = 256
    # It was pretrained without dropout.
    config.model.dropout = 0.0
    config.train.learning_rate = 5e-5
    config.train.microbatches = 8
    return config
