"""The REAG paper's Table 3, without the linear decay of beta."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("reag_t5_base")
    config.loss.beta_end = 1.0
    return config
