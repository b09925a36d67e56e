"""The multi-span reader on multilingual MiniLM, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config

_CROSS_ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


def get_config() -> ConfigDict:
    config = load_config("multispan_base")
    config.model.backbone = _CROSS_ENCODER
    # Its top layers serve ranking alone, and make all of a passage's tokens alike.
    config.model.layers = 9
    config.model.max_length = 384
    # One pass is too short to overfit.
    config.model.dropout = 0.0
    # The untouched cross-encoder ranks, as it has learnt that in many languages.
    config.model.relevance_head = False
    config.decode.ranker = _CROSS_ENCODER
    config.data.train = ()
    config.decode.pointer_weight = 0.5
    config.decode.max_span_length = 30
    config.train.epochs = 1
    config.train.batch_size = 16
    # The embeddings and lower layers are what the languages share, and English alone would
    # pull them apart.
    config.train.frozen_share = 0.34
    config.train.learning_rate = 1.5e-4
    config.train.evaluate_every = 0
    config.train.checkpoint_every = 100
    return config
