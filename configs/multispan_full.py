"""The multi-span paper's Table 5: all passages, a ranker, and a threshold for no answer."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("multispan_syntactic")
    config.data.train = "msmarco/v2.1/all:train"
    # The official dev set is the one reported, so checkpoints are chosen on held-out rows.
    config.data.dev = ""
    # Nishida et al.'s ranker: one dense layer, trained on all ten passages of each question.
    config.model.relevance_head = True
    config.model.relevance_hidden_layer = False
    config.data.negatives = 10
    config.data.borrow_share = 0.0
    config.data.unanswerable_share = 0.0
    # The paper gives no threshold. Ours is about the share of passages that are selected.
    config.decode.abstain_threshold = 0.1
    # A batch has 480 passages, of up to 512 tokens.
    config.model.remat = True
    config.train.microbatches = 3
    return config
