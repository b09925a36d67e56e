"""Cited answers in whole sentences from flan-t5-base, for one GPU or a TPU slice."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.task = "reag"
    config.model.backbone = "google/flan-t5-base"
    config.model.prompt = "flan"
    config.model.max_answer_length = 64
    config.model.null_answer = "yes"
    config.data.train = "msmarco/v2.1/all:train"
    config.data.references = "sentences"
    config.decode.style = "long"
    config.train.batch_size = 64
    config.train.microbatches = 2
    config.train.learning_rate = 3e-4
    config.train.new_head_rate_factor = 10

    # The rationale is learnt and decoded as the multi-span reader's word scores are.
    config.loss.rationale = "word"
    config.loss.rationale_boundary_weight = 1.0
    config.decode.rationale = "expected_overlap"
    config.decode.pointer_weight = 0.2
    config.decode.length_weight = 0.4

    # A beam that its source does not support is passed over.
    config.decode.length_penalty = 0.6
    config.decode.prefer_supported = True

    # A cross-encoder ranks, and the best passages are each read whole.
    config.decode.ranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.decode.read_passages = 4
    config.model.fusion = True
    config.data.sample_passages = True
    config.data.borrow_share = 0.0
    return config
