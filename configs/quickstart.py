"""A few minutes on the shipped sample, from a reader that already knows when to refuse."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.model.backbone = "deepset/tinyroberta-squad2"
    config.model.null_answer = "yes"
    config.model.max_length = 256
    # So few questions are not enough to learn ranking from.
    config.model.relevance_head = False
    config.decode.ranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.decode.style = "short"
    config.data.train = ("sample:train", "sample:train_extra", "sample:train_pairs")
    config.data.dev = "sample:dev"
    config.data.negatives = 1
    config.data.borrow_share = 0.0
    config.data.unanswerable_share = 0.0
    config.train.epochs = 3
    config.train.batch_size = 8
    config.train.frozen_share = 0.5
    config.train.learning_rate = 1e-4
    config.train.new_head_rate_factor = 20
    config.train.log_every = 10
    config.train.checkpoint_every = 30
    return config
