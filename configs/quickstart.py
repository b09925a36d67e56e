"""A few minutes on the shipped sample, from a backbone that already knows QA."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.model.backbone = "distilbert/distilbert-base-cased-distilled-squad"
    config.model.max_length = 256
    # A hundred questions are too few to learn ranking from.
    config.model.relevance_head = False
    config.decode.ranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.data.train = "sample:train"
    config.data.dev = "sample:dev"
    config.train.epochs = 4
    config.train.batch_size = 12
    config.train.learning_rate = 8e-5
    config.train.new_head_rate_factor = 20
    config.train.log_every = 4
    config.train.checkpoint_every = 20
    return config
