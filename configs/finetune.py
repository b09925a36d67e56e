"""Goes on from a working reader, on a few hundred rows of your own. Give it data.train."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    # Any export, run, or public SQuAD, T5 or BART checkpoint will do.
    config.model.backbone = "deepset/tinyroberta-squad2"
    config.model.inherit = True
    config.data.hold_out_one_in = 5
    config.data.negatives = 1
    config.data.borrow_share = 0.15
    config.train.epochs = 3
    config.train.batch_size = 8
    config.train.frozen_share = 0.5
    config.train.new_head_rate_factor = 20
    config.train.log_every = 10
    config.train.evaluate_every = 100
    config.train.checkpoint_every = 100
    return config
