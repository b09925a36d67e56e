"""The recipe of `reag_base` on flan-t5-small, for two CPU cores. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("reag_base")
    config.model.backbone = "google/flan-t5-small"
    # One pass is too short to overfit.
    config.model.dropout = 0.0
    config.data.train = ()
    config.data.references = "answers"
    config.decode.style = ""
    config.model.null_answer = "no"
    config.data.negatives = 1
    config.decode.read_passages = 1
    config.train.epochs = 1
    config.train.batch_size = 16
    config.train.microbatches = 1
    config.train.learning_rate = 7e-4
    config.train.frozen_share = 0.625
    config.train.evaluate_every = 500
    config.train.checkpoint_every = 100
    return config
