"""Our best REAG recipe at base size, on flan-t5-base, for one GPU or a TPU slice."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.task = "reag"
    config.model.backbone = "google/flan-t5-base"
    config.model.dtype = "auto"
    # The fused kernels have no dropout.
    config.model.attention_dropout = 0.0
    config.model.max_answer_length = 64
    # Every passage is read, where the paper's one row holds four or five.
    config.model.fusion = True
    config.data.train = "msmarco/v2.1/well_formed:train"
    config.data.references = "well_formed"
    config.decode.length_penalty = 0.6
    config.train.batch_size = 64
    config.train.microbatches = 2
    config.train.learning_rate = 3e-4
    config.train.new_head_rate_factor = 3
    return config
