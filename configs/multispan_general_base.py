"""One reader for spans, lists, yes/no and no answer, at base size for one GPU."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.model.backbone = "deepset/roberta-base-squad2"
    config.model.null_answer = "yes"
    # A cross-encoder ranks, so no training is spent on learning that.
    config.model.relevance_head = False
    config.decode.ranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.data.train = (
        "msmarco/v2.1/answerable:train:style=long:weight=0.4",
        "squad/v2.0:train:style=short",
        "boolq:train:style=short:weight=2",
    )
    config.data.negatives = 1
    config.data.borrow_share = 0.0
    config.data.unanswerable_share = 0.02
    # Few questions in a batch are yes/no ones, and the span losses would drown them out.
    config.loss.yes_no_weight = 12.0
    config.train.epochs = 2
    config.train.batch_size = 64
    config.train.learning_rate = 3e-5
    config.train.new_head_rate_factor = 10
    config.decode.style = "short"
    config.decode.pointer_weight = 0.3
    return config
