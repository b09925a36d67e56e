"""The REAG paper's Table 3, without rationale extraction."""

from ml_collections import ConfigDict

from msmrc_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("reag_t5_base")
    config.loss.beta_start = 0.0
    config.loss.beta_end = 0.0
    return config
