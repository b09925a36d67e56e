"""REAG on T5-base, trained and scored on MS MARCO's well-formed answers."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config()
    config.task = "reag"
    config.model.backbone = "google-t5/t5-base"
    config.model.attention_dropout = 0.1
    config.data.train = "msmarco/v2.1/well_formed:train"
    config.data.references = "well_formed"
    config.train.batch_size = 64
    config.train.learning_rate = 3e-4
    config.train.tune = False
    config.model.overflow = "cut"
    config.decode.yes_no = True
    config.decode.restore_characters = False
    config.decode.lexical_check = False
    config.decode.engine = "jax"
    return config
