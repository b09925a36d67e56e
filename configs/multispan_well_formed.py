"""Sentences from ordered spans of the question and the passage, for one GPU or a TPU slice."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.task = "ordered"
    config.model.backbone = "deepset/roberta-base-squad2"
    config.model.null_answer = "yes"
    config.model.relevance_head = False
    config.model.yes_no_head = False
    config.decode.ranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.decode.style = "long"
    config.data.train = "msmarco/v2.1/all:train"
    config.data.references = "sentences"
    config.data.negatives = 1
    config.data.borrow_share = 0.0
    config.data.unanswerable_share = 0.02
    config.train.epochs = 2
    config.train.batch_size = 64
    config.train.learning_rate = 4e-5
    config.train.new_head_rate_factor = 10
    return config
