"""The REAG paper's Table 3, without pre-training."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("reag_t5_base")
    config.model.pretrained = False
    return config
