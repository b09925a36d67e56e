"""Our best multi-span recipe at base size, for one GPU or a TPU slice. It ranks and reads."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.model.backbone = "FacebookAI/roberta-base"
    config.data.train = "msmarco/v2.1/all:train"
    config.data.negatives = 5
    config.data.borrow_share = 0.12
    config.data.unanswerable_share = 0.01
    config.train.epochs = 2
    config.train.batch_size = 64
    config.train.learning_rate = 4e-5
    config.train.new_head_rate_factor = 3
    return config
